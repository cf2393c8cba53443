# `make manifests` writes this file from deploy/helm/gpuroom/templates/agent.yaml.
---
# This DaemonSet is for the nodes that do not have the label nvidia.com/gpu.deploy.client. The next one is for the
# nodes that have it. They run the same agent, so make any change in both.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuroom-agent
  namespace: "gpuroom"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuroom
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuroom
        app.kubernetes.io/component: agent
    spec:
      # Remove this where the NVIDIA runtime is the default.
      runtimeClassName: "nvidia"
      nodeSelector:
        nvidia.com/gpu.present: "true"
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
                  # The agent leaves when the Operator pauses its own pods. NotIn also matches a node without the label.
                  - key: nvidia.com/gpu.deploy.device-plugin
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  - key: nvidia.com/gpu.deploy.dra-validator
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
      tolerations:
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
      # The driver reports the host's PIDs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: agent
          image: "gpuroom:local"
          args: [agent, --managed]
          env:
            - {name: GPUROOM_URL, value: "http://gpuroom.gpuroom.svc:9478"}
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom-agent}
            - name: GPUROOM_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GPUROOM_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: "gpuroom", key: GPUROOM_AGENT_TOKEN}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          # Do not request nvidia.com/gpu, because that would take a GPU away from jobs.
          resources:
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # Root needs these two capabilities to read other users' entries in /proc.
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuroom-agent}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: accounts, mountPath: /etc/passwd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # This is on the host, so that peaks, trends and unsent reports survive a restart of the pod.
        - name: data
          hostPath: {path: /var/lib/gpuroom-agent, type: DirectoryOrCreate}
        # Only the folders' names are read: they map a pod's uid to its namespace and name.
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        - name: accounts
          hostPath: {path: /etc/passwd, type: File}
        - name: tmp
          emptyDir: {}
---
# This DaemonSet is for the nodes that have the label nvidia.com/gpu.deploy.client, which GPU Operator 26.7 and later
# sets. Before the Operator changes the driver or the MIG layout, it changes that label. Then it waits for the pods that
# have the label in their nodeSelector to end. It does not wait for pods that have the label in an affinity.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuroom-agent-operator
  namespace: "gpuroom"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuroom
      app.kubernetes.io/component: agent-operator
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuroom
        app.kubernetes.io/component: agent-operator
    spec:
      # Remove this where the NVIDIA runtime is the default.
      runtimeClassName: "nvidia"
      nodeSelector:
        nvidia.com/gpu.present: "true"
        nvidia.com/gpu.deploy.client: "true"
      tolerations:
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
      # The driver reports the host's PIDs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: agent
          image: "gpuroom:local"
          args: [agent, --managed]
          env:
            - {name: GPUROOM_URL, value: "http://gpuroom.gpuroom.svc:9478"}
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom-agent}
            - name: GPUROOM_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GPUROOM_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: "gpuroom", key: GPUROOM_AGENT_TOKEN}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          # Do not request nvidia.com/gpu, because that would take a GPU away from jobs.
          resources:
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # Root needs these two capabilities to read other users' entries in /proc.
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuroom-agent}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: accounts, mountPath: /etc/passwd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # This is on the host, so that peaks, trends and unsent reports survive a restart of the pod.
        - name: data
          hostPath: {path: /var/lib/gpuroom-agent, type: DirectoryOrCreate}
        # Only the folders' names are read: they map a pod's uid to its namespace and name.
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        - name: accounts
          hostPath: {path: /etc/passwd, type: File}
        - name: tmp
          emptyDir: {}
