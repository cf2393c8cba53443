# `make manifests` writes this file from deploy/helm/gpuroom/templates/server.yaml.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuroom-server
  namespace: "gpuroom"
  annotations:
    # The database stays after `helm uninstall`.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: "20Gi"}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuroom
  namespace: "gpuroom"
  labels:
    app.kubernetes.io/name: gpuroom
spec:
  selector:
    app.kubernetes.io/name: gpuroom
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 9478, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuroom-server
  namespace: "gpuroom"
spec:
  # SQLite allows only one server. More need PostgreSQL.
  replicas: 1
  # The old servers stop first, because a new one may migrate the database to a format that they cannot read.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuroom
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuroom
        app.kubernetes.io/component: server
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
          image: "gpuroom:local"
          args: [serve, --host, 0.0.0.0, --port, "9478", --access, token]
          env:
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom/data}
          envFrom:
            - secretRef: {name: "gpuroom"}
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
            requests:
              cpu: 250m
              memory: 256Mi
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
