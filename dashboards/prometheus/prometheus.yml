# Scrapes one gpuroom server. For about a thousand GPUs or more, use sharded.yml.
global:
  # An interval of up to 60s misses no spike, because gpuroom_gpu_memory_peak_bytes covers the last minute.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gpuroom
    # Keeps gpuroom's `node`, `namespace` and `pod` where the target has labels of the same names.
    honor_labels: true
    authorization:
      credentials_file: /run/secrets/gpuroom_user_token
    static_configs:
      - targets: ["server:9478"]

  # For dashboards made for dcgm-exporter. Leave it out if that runs too, or every GPU shows twice.
  - job_name: gpuroom-dcgm
    metrics_path: /metrics/dcgm
    # Keeps `instance`, which those dashboards use to identify nodes.
    honor_labels: true
    authorization:
      credentials_file: /run/secrets/gpuroom_user_token
    static_configs:
      - targets: ["server:9478"]
