{{- define "gpuroom.image" -}}
{{- $advice := "Set image.repository. There is no published image, so build deploy/Dockerfile and push it to your registry." -}}
{{- printf "%s:%s" (required $advice .Values.image.repository) .Values.image.tag | quote -}}
{{- end -}}

{{- define "gpuroom.secretName" -}}
{{- .Values.existingSecret | default "gpuroom" -}}
{{- end -}}

{{/* The labels of one component. Selectors use them, and a selector cannot change in an upgrade, so add nothing here. */}}
{{- define "gpuroom.labels" -}}
app.kubernetes.io/name: gpuroom
app.kubernetes.io/component: {{ . }}
{{- end -}}

{{/* This default is not in values.yaml, because Helm would add it to the user's labels, and then no node might match. */}}
{{- define "gpuroom.gpuNodeLabels" -}}
{{- .Values.agent.nodeSelector | default (dict "nvidia.com/gpu.present" "true") | toYaml -}}
{{- end -}}

{{- define "gpuroom.commonPodSettings" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}
