apiVersion: v1
kind: Namespace
metadata:
  name: gpuroom
  labels:
    # The agent needs hostPID and hostPath, which the baseline level forbids.
    pod-security.kubernetes.io/enforce: privileged
