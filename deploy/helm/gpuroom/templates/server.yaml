{{- $server := .Values.server }}
{{- $postgres := $server.postgres.existingSecret }}
{{- if and (gt (int $server.replicas) 1) (not $postgres) }}
{{- fail "SQLite allows only one server. Set server.replicas to 1, or name a Secret with a PostgreSQL URL in server.postgres.existingSecret." }}
{{- end }}
{{- $annotations := deepCopy ($server.podAnnotations | default dict) }}
{{- with $server.config }}
{{- /* The server reads its config only when it starts. A new checksum restarts it. */}}
{{- $_ := set $annotations "checksum/config" (sha256sum .) }}
{{- end }}
{{- if not $postgres }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuroom-server
  namespace: {{ quote .Release.Namespace }}
  annotations:
    # The database stays after `helm uninstall`.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $server.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $server.storage.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuroom-server
  namespace: {{ quote .Release.Namespace }}
spec:
  # SQLite allows only one server. More need PostgreSQL.
  replicas: {{ int $server.replicas }}
  # The old servers stop first, because a new one may migrate the database to a format that they cannot read.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "gpuroom.labels" "server" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuroom.labels" "server" | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "gpuroom.commonPodSettings" . | nindent 6 }}
      {{- with $server.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $server.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ include "gpuroom.image" . }}
          args: [serve, --host, 0.0.0.0, --port, "9478", --access, token]
          env:
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom/data}
            {{- if $postgres }}
            - name: GPUROOM_DB
              valueFrom:
                secretKeyRef: {name: {{ quote $postgres }}, key: {{ quote $server.postgres.key }}}
            {{- end }}
            {{- with $server.publicUrl }}
            - {name: GPUROOM_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- if $server.config }}
            - {name: GPUROOM_CONFIG, value: /etc/gpuroom-server/config.toml}
            {{- end }}
            {{- with $server.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ include "gpuroom.secretName" . | quote }}}
          ports:
            - {name: http, containerPort: 9478}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          # This is not /readyz, because restarting the server does not fix its database.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml $server.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: {{ ternary "data" "scratch" (not $postgres) }}, mountPath: /var/lib/gpuroom}
            - {name: tmp, mountPath: /tmp}
            {{- if $server.config }}
            - {name: config, mountPath: /etc/gpuroom-server, readOnly: true}
            {{- end }}
      volumes:
        {{- if $postgres }}
        - name: scratch
          emptyDir: {}
        {{- else }}
        - name: data
          persistentVolumeClaim: {claimName: gpuroom-server}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if $server.config }}
        - name: config
          secret: {secretName: gpuroom-config}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuroom
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: gpuroom
spec:
  {{- /* The default is left out, so that applying the plain manifests does not undo a type that the user has set. */}}
  {{- if ne $server.serviceType "ClusterIP" }}
  type: {{ quote $server.serviceType }}
  {{- end }}
  selector:
    {{- include "gpuroom.labels" "server" | nindent 4 }}
  ports:
    - {name: http, port: 9478, targetPort: http}
