{{- $agent := .Values.agent }}
{{- $clientLabel := "nvidia.com/gpu.deploy.client" }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $annotations := deepCopy ($agent.podAnnotations | default dict) }}
{{- if eq $agent.driver "nri" }}
{{- $_ := set $annotations "nvidia.cdi.k8s.io/container.agent" "management.nvidia.com/gpu=all" }}
{{- end }}
{{- if not $hasAppArmorField }}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/agent" "unconfined" }}
{{- end }}
{{- $components := list "agent" }}
{{- if $agent.leaveForGpuOperator }}
{{- $components = append $components "agent-operator" }}
{{- if hasKey ($agent.nodeSelector | default dict) $clientLabel }}
{{- fail (printf "Remove %s from agent.nodeSelector. The chart already uses that label on the nodes that have it." $clientLabel) }}
{{- end }}
{{- end }}
{{- range $component := $components }}
---
{{- if eq $component "agent-operator" }}
# This DaemonSet is for the nodes that have the label {{ $clientLabel }}, which GPU Operator 26.7 and later
# sets. Before the Operator changes the driver or the MIG layout, it changes that label. Then it waits for the pods that
# have the label in their nodeSelector to end. It does not wait for pods that have the label in an affinity.
{{- else if $agent.leaveForGpuOperator }}
# This DaemonSet is for the nodes that do not have the label {{ $clientLabel }}. The next one is for the
# nodes that have it. They run the same agent, so make any change in both.
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuroom-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "gpuroom.labels" $component | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "gpuroom.labels" $component | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- if and (eq $agent.driver "runtimeClass") $agent.runtimeClassName }}
      # Remove this where the NVIDIA runtime is the default.
      runtimeClassName: {{ quote $agent.runtimeClassName }}
      {{- end }}
      nodeSelector:
        {{- include "gpuroom.gpuNodeLabels" $ | nindent 8 }}
      {{- if eq $component "agent-operator" }}
        {{ $clientLabel }}: "true"
      {{- else if $agent.leaveForGpuOperator }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: {{ $clientLabel }}, operator: DoesNotExist}
                  # The agent leaves when the Operator pauses its own pods. NotIn also matches a node without the label.
                  {{- range list "device-plugin" "dra-validator" }}
                  - key: nvidia.com/gpu.deploy.{{ . }}
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  {{- end }}
      {{- end }}
      {{- with $agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # The driver reports the host's PIDs.
      hostPID: true
      {{- include "gpuroom.commonPodSettings" $ | nindent 6 }}
      {{- if eq $agent.driver "dra" }}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: gpuroom-agent}
      {{- end }}
      {{- if eq $agent.driver "hostFolder" }}
      # A container gets only the devices that exist when it starts, and a new node installs its driver later.
      initContainers:
        - name: wait-for-driver
          image: {{ include "gpuroom.image" $ }}
          command:
            - sh
            - -c
            - |
              for file in /usr/local/nvidia/lib64/libnvidia-ml.so.1 /host/dev/nvidiactl; do
                until [ -e "$file" ]; do echo "Waiting for the NVIDIA driver: $file does not exist yet."; sleep 2; done
              done
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            - {name: devices, mountPath: /host/dev, readOnly: true}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "gpuroom.image" $ }}
          args: [agent, --managed]
          env:
            - {name: GPUROOM_URL, value: {{ printf "http://gpuroom.%s.svc:9478" $.Release.Namespace | quote }}}
            - {name: GPUROOM_DATA, value: /var/lib/gpuroom-agent}
            - name: GPUROOM_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GPUROOM_AGENT_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "gpuroom.secretName" $ | quote }}, key: GPUROOM_AGENT_TOKEN}
            {{- if eq $agent.driver "runtimeClass" }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- else if eq $agent.driver "hostFolder" }}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- end }}
            {{- if $agent.mig }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- with $agent.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # Do not request nvidia.com/gpu, because that would take a GPU away from jobs.
          resources:
            {{- $resources := deepCopy ($agent.resources | default dict) }}
            {{- if eq $agent.driver "dra" }}
            {{- $_ := set $resources "claims" (list (dict "name" "gpus")) }}
            {{- end }}
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if or $agent.mig (eq $agent.driver "hostFolder") }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            # Root needs these two capabilities to read other users' entries in /proc.
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            {{- end }}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuroom-agent}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: accounts, mountPath: /etc/passwd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if eq $agent.driver "hostFolder" }}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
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
        {{- if eq $agent.driver "hostFolder" }}
        - name: driver
          hostPath: {path: {{ quote $agent.hostFolder }}, type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
        {{- end }}
{{- end }}
{{- if eq $agent.driver "dra" }}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpuroom-agent
  namespace: {{ quote .Release.Namespace }}
spec:
  spec:
    devices:
      requests:
        # Admin access shows every GPU of the node to the agent, and takes none away from jobs.
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, allocationMode: All, adminAccess: true}
{{- end }}
