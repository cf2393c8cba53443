# docs/deployment.md has examples. Install the chart only once in a cluster, because the objects have fixed names and
# the agents use a fixed folder on each node.

image:
  # Required. There is no published image, so build deploy/Dockerfile and push it to your own registry.
  repository: ""
  # Give each build a new tag. A node does not pull a tag again if it already has it.
  tag: local
  # The names of the Secrets that hold the login for your registry.
  pullSecrets: []

# The name of your own Secret with the keys GPUROOM_AGENT_TOKEN, GPUROOM_USER_TOKEN and GPUROOM_ADMIN_TOKEN.
# If this is empty, the chart creates the Secret "gpuroom" with random tokens, and keeps them in every upgrade.
# Set it if you use `helm template` or Argo CD. They cannot read the earlier tokens, so they would make new ones.
existingSecret: ""

# After an install or upgrade, print how many GPU nodes there are, and warn about what is missing in the cluster.
# Turn this off if your account may not read Nodes, Namespaces and RuntimeClasses.
checkCluster: true

server:
  # More than one replica needs PostgreSQL.
  replicas: 1
  postgres:
    # The name of a Secret that holds a URL such as postgresql://USER:PASSWORD@HOST/DATABASE.
    # If this is empty, the server uses SQLite on the volume that `storage` describes.
    existingSecret: ""
    # The key of the URL in that Secret.
    key: GPUROOM_DB
  storage:
    size: 20Gi
    # If this is empty, the cluster's default class is used. SQLite needs a disk, and does not work on NFS.
    className: ""
  # The address at which users reach the server. Alerts use it for their links.
  publicUrl: ""
  # The text of a config file, in TOML. It is stored in a Secret, because the URLs of alert routes hold passwords.
  config: ""
  # ClusterIP, NodePort or LoadBalancer. The server speaks plain HTTP, so put a proxy with TLS in front of it.
  serviceType: ClusterIP
  # These requests are estimates, not measurements.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # These four have the same form as in a pod.
  env: []
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

agent:
  # How the agent gets the NVIDIA driver's library and devices:
  #   runtimeClass  The NVIDIA container runtime adds them. This suits a default install of the GPU Operator.
  #   nri           The GPU Operator's NRI plugin adds them.
  #   dra           NVIDIA's DRA driver adds them. This needs Kubernetes 1.34 or later.
  #   hostFolder    The agent is privileged, and mounts the driver's folder from the node. This suits GKE.
  driver: runtimeClass
  # For `driver: runtimeClass`. Set it to "" if the NVIDIA runtime is the default runtime of your nodes.
  runtimeClassName: nvidia
  # For `driver: hostFolder`. The folder must contain lib64/libnvidia-ml.so.1.
  hostFolder: /home/kubernetes/bin/nvidia
  # Set this if your nodes use MIG. It makes the agent privileged.
  mig: false
  # The labels of the nodes that get an agent. If this is empty, the label is nvidia.com/gpu.present: "true".
  nodeSelector: {}
  # The agent leaves a node while the GPU Operator upgrades its driver or changes its MIG layout.
  # This takes a second DaemonSet. It does no harm in a cluster without the Operator.
  leaveForGpuOperator: true
  # Do not request nvidia.com/gpu, because that would take a GPU away from jobs.
  resources:
    requests: {cpu: 20m, memory: 96Mi}
  # These four have the same form as in a pod.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  env: []
  priorityClassName: ""
  podAnnotations: {}

# Makes the Prometheus Operator scrape /metrics, with the user token.
serviceMonitor:
  enabled: false
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}
  # An interval of up to 60s misses no spike, because the peak metric covers the last minute.
  interval: 15s

# Gives the rules of dashboards/prometheus/rules.yml to the Prometheus Operator.
prometheusRule:
  enabled: false
  # The labels by which your Prometheus selects PrometheusRules.
  labels: {}

# Creates a ConfigMap for each dashboard in dashboards/grafana, for the sidecar of Grafana's chart.
dashboards:
  enabled: false
  # The namespace that the sidecar watches. If this is empty, it is the namespace of gpuroom.
  namespace: ""
  # The labels by which the sidecar selects ConfigMaps. If this is empty, the label is grafana_dashboard: "1".
  labels: {}
  annotations: {}
