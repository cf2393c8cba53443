apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuroom-agent
  namespace: gpuroom
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpuroom
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: *labels
    spec:
      # Remove this where the NVIDIA runtime is the default.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # The driver reports the host's PIDs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: agent
          image: gpuroom:local
          args: [agent, --managed]
          env:
            - {name: GPUROOM_URL, value: "http://gpuroom.gpuroom.svc:9478"}
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom-agent}
            - name: GPUROOM_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GPUROOM_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: gpuroom, key: GPUROOM_AGENT_TOKEN}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          # Do not request nvidia.com/gpu, because that would take a GPU away from jobs.
          resources:
            requests: {cpu: 20m, memory: 96Mi}
          # Root with these two capabilities, to read other users' entries in /proc.
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuroom-agent}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: accounts, mountPath: /etc/passwd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # On the host, so that peaks, trends and unsent reports survive a restart of the pod.
        - name: data
          hostPath: {path: /var/lib/gpuroom-agent, type: DirectoryOrCreate}
        # Only the folders' names are read: they map a pod's uid to its namespace and name.
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        - name: accounts
          hostPath: {path: /etc/passwd, type: File}
        - name: tmp
          emptyDir: {}
