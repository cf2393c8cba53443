# Scrapes `gpuroom demo`. It loads no rules, and labels every series as simulated.
global:
  scrape_interval: 15s

scrape_configs:
  - job_name: gpuroom-demo
    honor_labels: true
    static_configs: &demo
      - targets: ["demo:9478"]
        labels: {simulated: "true"}

  - job_name: gpuroom-demo-dcgm
    metrics_path: /metrics/dcgm
    honor_labels: true
    static_configs: *demo
