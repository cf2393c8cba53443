apiVersion: 1
providers:
  - name: gpuroom
    type: file
    folder: gpuroom
    options:
      path: /etc/grafana/gpuroom
