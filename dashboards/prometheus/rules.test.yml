# promtool test rules dashboards/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: sums count neither a MIG parent, nor a second replica, nor simulated users
    interval: 1m
    input_series:
      - {series: 'gpuroom_gpu_info{node="a",gpu="0",mig="parent"}', values: "1"}
      - {series: 'gpuroom_gpu_memory_used_bytes{node="a",gpu="0"}', values: "10"}
      - {series: 'gpuroom_gpu_memory_free_bytes{node="a",gpu="0"}', values: "70"}
      - {series: 'gpuroom_gpu_memory_peak_bytes{node="a",gpu="0"}', values: "30"}
      - {series: 'gpuroom_gpu_memory_used_bytes{node="a",gpu="0:0"}', values: "10"}
      - {series: 'gpuroom_gpu_memory_free_bytes{node="a",gpu="0:0"}', values: "30"}
      - {series: 'gpuroom_gpu_memory_peak_bytes{node="a",gpu="0:0"}', values: "30"}
      - {series: 'gpuroom_gpu_memory_room_bytes{node="a",gpu="0:0"}', values: "9"}
      - {series: 'gpuroom_gpu_memory_room_bytes{node="a",gpu="1"}', values: "70"}
      - {series: 'gpuroom_gpu_memory_used_bytes{node="a",gpu="1",instance="r1"}', values: "5"}
      - {series: 'gpuroom_gpu_memory_used_bytes{node="a",gpu="1",instance="r2"}', values: "5"}
      - {series: 'gpuroom_user_memory_bytes{node="a",user="trainer",instance="r1"}', values: "15"}
      - {series: 'gpuroom_user_memory_bytes{node="a",user="trainer",instance="r2"}', values: "15"}
      - {series: 'gpuroom_user_memory_bytes{node="b",user="trainer"}', values: "2"}
      - {series: 'gpuroom_user_memory_bytes{node="sim",user="trainer"}', values: "100"}
      - {series: 'gpuroom_node_simulated{node="sim"}', values: "1"}
    promql_expr_test:
      - expr: gpu:gpuroom_memory_peak:ratio
        exp_samples: [{labels: 'gpu:gpuroom_memory_peak:ratio{node="a",gpu="0:0"}', value: 0.75}]
      - expr: node:gpuroom_gpu_memory_used_bytes:sum
        exp_samples: [{labels: 'node:gpuroom_gpu_memory_used_bytes:sum{node="a"}', value: 15}]
      - expr: node:gpuroom_gpu_memory_room_bytes:max
        exp_samples: [{labels: 'node:gpuroom_gpu_memory_room_bytes:max{node="a"}', value: 70}]
      - expr: user:gpuroom_user_memory_bytes:sum
        exp_samples: [{labels: 'user:gpuroom_user_memory_bytes:sum{user="trainer"}', value: 17}]

  - name: verdicts are passed on and end, but not those that are info or simulated
    interval: 1m
    input_series:
      - {series: 'gpuroom_node_simulated{node="a"}', values: "0 0"}
      - {series: 'gpuroom_node_simulated{node="sim"}', values: "1 1"}
      - {series: 'gpuroom_alert{node="a",gpu="0",kind="near_oom",severity="critical",user="trainer"}', values: "1 stale"}
      - {series: 'gpuroom_alert{node="a",gpu="1",kind="near_oom",severity="info"}', values: "1 1"}
      - {series: 'gpuroom_alert{node="a",gpu="2",kind="leak",severity="warning",pid="7"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",gpu="3",kind="idle_holder",severity="warning",pid="8"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",kind="idle_allocation",severity="warning",account="lab",job_id="77"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",kind="idle_allocation",severity="warning",namespace="ns",job_id="ns/p"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",gpu="3",kind="stray_context",severity="warning",pid="9"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",gpu="5",kind="over_claim",severity="critical",pid="5"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",gpu="6",kind="wrong_gpu",severity="warning",pid="6"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",gpu="7",kind="overbooked",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="a",gpu="4",kind="gpu_unhealthy",severity="critical"}', values: "1"}
      - {series: 'gpuroom_alert{node="b",kind="gpu_unhealthy",severity="critical"}', values: "1"}
      - {series: 'gpuroom_alert{node="c",kind="node_down",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="near_oom",severity="critical"}', values: "1 1"}
      - {series: 'gpuroom_alert{node="sim",kind="leak",severity="critical"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="idle_holder",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="idle_allocation",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="stray_context",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="over_claim",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="wrong_gpu",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="overbooked",severity="warning"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="gpu_unhealthy",severity="critical"}', values: "1"}
      - {series: 'gpuroom_alert{node="sim",kind="node_down",severity="critical"}', values: "1"}
    alert_rule_test:
      - alertname: GpuroomNearOom
        exp_alerts:
          - exp_labels: {kind: near_oom, severity: critical, node: a, gpu: "0", user: trainer}
            exp_annotations: {summary: GPU 0 of a is nearly out of memory.}
      - {alertname: GpuroomNearOom, eval_time: 1m, exp_alerts: []}
      - alertname: GpuroomLeak
        exp_alerts:
          - exp_labels: {kind: leak, severity: warning, node: a, gpu: "2", pid: "7"}
            exp_annotations: {summary: "Memory keeps rising on GPU 2 of a, and will run out."}
      - alertname: GpuroomIdleHolder
        exp_alerts:
          - exp_labels: {kind: idle_holder, severity: warning, node: a, gpu: "3", pid: "8"}
            exp_annotations: {summary: PID 8 holds memory on GPU 3 of a and does no work there.}
      - alertname: GpuroomIdleAllocation
        exp_alerts:
          - exp_labels: {kind: idle_allocation, severity: warning, node: a, account: lab, job_id: "77"}
            exp_annotations: {summary: Job 77 does no work on GPUs that it was given on a.}
          - exp_labels: {kind: idle_allocation, severity: warning, node: a, namespace: ns, job_id: ns/p}
            exp_annotations: {summary: Job ns/p does no work on GPUs that it was given on a.}
      - alertname: GpuroomStrayContext
        exp_alerts:
          - exp_labels: {kind: stray_context, severity: warning, node: a, gpu: "3", pid: "9"}
            exp_annotations: {summary: "PID 9 works elsewhere, yet holds memory on GPU 3 of a."}
      - alertname: GpuroomOverClaim
        exp_alerts:
          - exp_labels: {kind: over_claim, severity: critical, node: a, gpu: "5", pid: "5"}
            exp_annotations: {summary: The job of PID 5 holds more than its claim on GPU 5 of a.}
      - alertname: GpuroomWrongGpu
        exp_alerts:
          - exp_labels: {kind: wrong_gpu, severity: warning, node: a, gpu: "6", pid: "6"}
            exp_annotations: {summary: "PID 6 uses GPU 6 of a, which it was not given."}
      - alertname: GpuroomOverbooked
        exp_alerts:
          - exp_labels: {kind: overbooked, severity: warning, node: a, gpu: "7"}
            exp_annotations: {summary: The claims on GPU 7 of a add up to more than it has.}
      - alertname: GpuroomGpuUnhealthy
        exp_alerts:
          - exp_labels: {kind: gpu_unhealthy, severity: critical, node: a, gpu: "4"}
            exp_annotations: {summary: GPU 4 of a is unhealthy.}
          - exp_labels: {kind: gpu_unhealthy, severity: critical, node: b}
            exp_annotations: {summary: The driver of b is unhealthy.}
      - alertname: GpuroomNodeDown
        exp_alerts:
          - exp_labels: {kind: node_down, severity: warning, node: c}
            exp_annotations: {summary: The agent of c does not report.}

  - name: the service's troubles fire only once they last
    interval: 1m
    input_series:
      - {series: 'up{job="gpuroom"}', values: "1 0 1 0 0 0 0"}
      - {series: gpuroom_unsent_notices, values: "2 0 3x20"}
      - {series: gpuroom_journal_age_seconds, values: "3500+60x20"}
      - {series: 'gpuroom_node_name_conflict{node="a"}', values: "0 1x10"}
      - {series: 'gpuroom_node_dropped_reports{node="a"}', values: "4 4 4 9"}
      - {series: 'gpuroom_node_dropped_reports{node="rebooted"}', values: "4 4 0 0"}
    alert_rule_test:
      - {alertname: GpuroomDown, eval_time: 4m, exp_alerts: []}
      - alertname: GpuroomDown
        eval_time: 5m
        exp_alerts: &down
          - exp_labels: {severity: critical, job: gpuroom}
            exp_annotations: {summary: "Prometheus cannot scrape gpuroom. Check the server, its database and the token."}
      # At this time the target itself is missing, as when /metrics/targets has never responded.
      - {alertname: GpuroomDown, eval_time: 20m, exp_alerts: *down}
      - {alertname: GpuroomMessagesStuck, eval_time: 16m, exp_alerts: []}
      - alertname: GpuroomMessagesStuck
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: gpuroom has had undelivered alerts for 15 minutes. Its log names the route.}
      - {alertname: GpuroomHistoryBehind, eval_time: 16m, exp_alerts: []}
      - alertname: GpuroomHistoryBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: gpuroom has not packed its history for over an hour. Read its log, and check its disk.
      - {alertname: GpuroomNameConflict, eval_time: 5m, exp_alerts: []}
      - alertname: GpuroomNameConflict
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: Two agents report as a. Give one another --node.}
      - {alertname: GpuroomReportsDropped, eval_time: 2m, exp_alerts: []}
      - alertname: GpuroomReportsDropped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The agent of a gave up reports, so its history has a gap."}
