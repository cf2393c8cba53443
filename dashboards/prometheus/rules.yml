# For teams that alert through Prometheus. No alert fires for a simulated node.
groups:
  - name: gpuroom-records
    rules:
      # `max by` counts a GPU once if two replicas are scraped. A MIG parent's figures repeat its instances'.
      - record: gpu:gpuroom_memory_peak:ratio
        expr: |
          max by (node, gpu) (
            gpuroom_gpu_memory_peak_bytes / (gpuroom_gpu_memory_used_bytes + gpuroom_gpu_memory_free_bytes)
          ) unless on (node, gpu) gpuroom_gpu_info{mig="parent"}
      - record: node:gpuroom_gpu_memory_used_bytes:sum
        expr: |
          sum by (node) (
            max by (node, gpu) (gpuroom_gpu_memory_used_bytes) unless on (node, gpu) gpuroom_gpu_info{mig="parent"}
          )
      - record: node:gpuroom_gpu_memory_room_bytes:max
        expr: max by (node) (gpuroom_gpu_memory_room_bytes)
      - record: user:gpuroom_user_memory_bytes:sum
        expr: |
          sum by (user) (
            max by (node, user) (gpuroom_user_memory_bytes) unless on (node) gpuroom_node_simulated == 1
          )

  # These rules forward gpuroom's own alerts with their `severity`. The server has already applied its delays, using ten
  # readings a second, so they need no `for`. A threshold on the scraped gauges would fire at every vLLM start. The
  # names match gpuroom's own messages, so one Alertmanager route works for both ways of sending.
  - name: gpuroom-gpus
    rules:
      - alert: GpuroomNearOom
        expr: |
          max by (kind, severity, node, gpu, user) (gpuroom_alert{kind="near_oom", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is nearly out of memory.
      - alert: GpuroomLeak
        expr: |
          max by (kind, severity, node, gpu, user, pid) (gpuroom_alert{kind="leak", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: Memory keeps rising on GPU {{ $labels.gpu }} of {{ $labels.node }}, and will run out.
      - alert: GpuroomIdleHolder
        expr: |
          max by (kind, severity, node, gpu, user, pid) (gpuroom_alert{kind="idle_holder", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: PID {{ $labels.pid }} holds memory on GPU {{ $labels.gpu }} of {{ $labels.node }} and does no work there.
      - alert: GpuroomIdleAllocation
        expr: |
          max by (kind, severity, node, user, account, namespace, job_id) (
            gpuroom_alert{kind="idle_allocation", severity!="info"}
          ) unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: Job {{ $labels.job_id }} does no work on GPUs that it was given on {{ $labels.node }}.
      - alert: GpuroomStrayContext
        expr: |
          max by (kind, severity, node, gpu, user, pid) (gpuroom_alert{kind="stray_context", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: PID {{ $labels.pid }} works elsewhere, yet holds memory on GPU {{ $labels.gpu }} of {{ $labels.node }}.
      - alert: GpuroomOverClaim
        expr: |
          max by (kind, severity, node, gpu, user, pid) (gpuroom_alert{kind="over_claim", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: The job of PID {{ $labels.pid }} holds more than its claim on GPU {{ $labels.gpu }} of {{ $labels.node }}.
      - alert: GpuroomWrongGpu
        expr: |
          max by (kind, severity, node, gpu, user, pid) (gpuroom_alert{kind="wrong_gpu", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: PID {{ $labels.pid }} uses GPU {{ $labels.gpu }} of {{ $labels.node }}, which it was not given.
      - alert: GpuroomOverbooked
        expr: |
          max by (kind, severity, node, gpu) (gpuroom_alert{kind="overbooked", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: The claims on GPU {{ $labels.gpu }} of {{ $labels.node }} add up to more than it has.
      - alert: GpuroomGpuUnhealthy
        expr: |
          max by (kind, severity, node, gpu) (gpuroom_alert{kind="gpu_unhealthy", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: >-
            {{ with $labels.gpu }}GPU {{ . }}{{ else }}The driver{{ end }} of {{ $labels.node }} is unhealthy.
      - alert: GpuroomNodeDown
        expr: |
          max by (kind, severity, node) (gpuroom_alert{kind="node_down", severity!="info"})
          unless on (node) gpuroom_node_simulated == 1
        annotations:
          summary: The agent of {{ $labels.node }} does not report.

  # Problems that gpuroom does not send alerts about itself.
  - name: gpuroom-service
    rules:
      - alert: GpuroomDown
        expr: up{job="gpuroom"} == 0 or absent(up{job="gpuroom"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape gpuroom. Check the server, its database and the token.
      - alert: GpuroomMessagesStuck
        expr: min(gpuroom_unsent_notices) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuroom has had undelivered alerts for 15 minutes. Its log names the route.
      - alert: GpuroomHistoryBehind
        expr: max(gpuroom_journal_age_seconds) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuroom has not packed its history for over an hour. Read its log, and check its disk.
      - alert: GpuroomNameConflict
        expr: max by (node) (gpuroom_node_name_conflict) == 1 unless on (node) gpuroom_node_simulated == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Two agents report as {{ $labels.node }}. Give one another --node.
      - alert: GpuroomReportsDropped
        expr: |
          max by (node) (increase(gpuroom_node_dropped_reports[15m])) > 0
          unless on (node) gpuroom_node_simulated == 1
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.node }} gave up reports, so its history has a gap.
