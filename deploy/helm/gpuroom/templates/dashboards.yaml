{{- if .Values.dashboards.enabled }}
{{- range $path, $content := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ base $path | trimSuffix ".json" }}-dashboard
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- $.Values.dashboards.labels | default (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: |
    {{- toString $content | nindent 4 }}
{{- else }}
{{- fail "The chart has no dashboards, because files/dashboards is no longer a symbolic link. Use the chart in a full clone, or copy it with `helm package`." }}
{{- end }}
{{- end }}
