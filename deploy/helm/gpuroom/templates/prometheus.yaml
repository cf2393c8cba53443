{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpuroom
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.serviceMonitor.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # The Service's name becomes the label job="gpuroom", which the rule GpuroomDown looks for.
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuroom
  endpoints:
    - port: http
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "gpuroom.secretName" . | quote }}, key: GPUROOM_USER_TOKEN}
      # In gpuroom's metrics, these labels describe a job on a GPU. They must not name the server's own pod.
      honorLabels: true
      relabelings:
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuroom
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.prometheusRule.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- $rules := .Files.Get "files/rules.yml" }}
  {{- if not (contains "groups:" $rules) }}
  {{- fail "The chart has no rules, because files/rules.yml is no longer a symbolic link. Use the chart in a full clone, or copy it with `helm package`." }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
