apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuroom-server
  namespace: gpuroom
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuroom-server
  namespace: gpuroom
spec:
  # SQLite allows one server. For more, put GPUROOM_DB in the Secret and make the volume an emptyDir.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpuroom
      app.kubernetes.io/component: server
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: gpuroom:local
          args: [serve, --host, 0.0.0.0, --port, "9478", --access, token]
          env:
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom/data}
          envFrom:
            - secretRef: {name: gpuroom}
          ports:
            - {name: http, containerPort: 9478}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          # Not /readyz, because restarting the server does not fix its database.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuroom}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: gpuroom-server}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuroom
  namespace: gpuroom
  labels:
    app.kubernetes.io/name: gpuroom
spec:
  selector:
    app.kubernetes.io/name: gpuroom
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 9478, targetPort: http}
