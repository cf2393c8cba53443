apiVersion: 1
datasources:
  - name: Cluster
    uid: gpuroom-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s
  # Answers only while Compose's demo profile runs. It has a Prometheus of its own, so its series meet no real ones.
  - name: Demo (simulated)
    uid: gpuroom-demo-prometheus
    type: prometheus
    access: proxy
    url: http://demo-prometheus:9090
    jsonData:
      timeInterval: 15s
