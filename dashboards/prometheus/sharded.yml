# As prometheus.yml, for large clusters: the server lists one target for each shard of about 128 nodes.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gpuroom
    honor_labels: true
    authorization: &token
      type: Bearer  # Prometheus 2.42 has no default for it in http_sd_configs.
      credentials_file: /run/secrets/gpuroom_user_token
    http_sd_configs: &shards
      - url: http://server:9478/metrics/targets
        authorization: *token

  - job_name: gpuroom-dcgm
    metrics_path: /metrics/dcgm
    honor_labels: true
    authorization: *token
    http_sd_configs: *shards
