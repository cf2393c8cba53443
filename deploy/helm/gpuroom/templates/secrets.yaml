{{- if not .Values.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace "gpuroom" }}
{{- if and $earlier (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $earlier)) }}
{{- fail "The Secret \"gpuroom\" already exists, and Helm did not create it. To use its tokens, add --set existingSecret=gpuroom." }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: gpuroom
  namespace: {{ quote .Release.Namespace }}
  annotations:
    # The tokens stay after `helm uninstall`, as the database does.
    helm.sh/resource-policy: keep
data:
  {{- range list "GPUROOM_AGENT_TOKEN" "GPUROOM_USER_TOKEN" "GPUROOM_ADMIN_TOKEN" }}
  {{ . }}: {{ dig "data" . "" $earlier | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- with .Values.server.config }}
---
apiVersion: v1
kind: Secret
metadata:
  name: gpuroom-config
  namespace: {{ quote $.Release.Namespace }}
data:
  config.toml: {{ b64enc . | quote }}
{{- end }}
