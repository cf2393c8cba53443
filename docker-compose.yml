# deploy/make-secrets.sh && docker compose up -d
#   --profile gpu    also watches this machine's GPUs
#   --profile demo   also runs a simulated cluster, separate from the real one
# docs/deployment.md has the rest.
name: gpuroom

x-gpuroom: &gpuroom
  build: {context: ., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-ready: &ready
  test:
    - CMD
    - python
    - -c
    - >-
      import http.client, sys;
      server = http.client.HTTPConnection("127.0.0.1:9478", timeout=5);
      server.request("GET", "/readyz");
      sys.exit(server.getresponse().status != 200)
  interval: 10s
  timeout: 8s
  start_period: 60s

# Prometheus has no password, so its port is not published. Use Grafana's Explore to query it.
x-prometheus: &prometheus
  image: prom/prometheus:v3.5.0
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    interval: 10s
    start_period: 60s

services:
  server:
    <<: *gpuroom
    command: [serve, --host, 0.0.0.0, --port, "9478", --access, token]
    environment:
      GPUROOM_DB: postgresql://gpuroom@postgres:5432/gpuroom
      PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
      GPUROOM_AGENT_TOKEN: ${GPUROOM_AGENT_TOKEN:?run deploy/make-secrets.sh}
      GPUROOM_USER_TOKEN: ${GPUROOM_USER_TOKEN:?run deploy/make-secrets.sh}
      GPUROOM_ADMIN_TOKEN: ${GPUROOM_ADMIN_TOKEN:?run deploy/make-secrets.sh}
      GPUROOM_PUBLIC_URL: ${GPUROOM_PUBLIC_URL:-}
      GPUROOM_WEBHOOK: ${GPUROOM_WEBHOOK:-}
    ports: ["${GPUROOM_LISTEN:-9478}:9478"]
    volumes: ["server:/var/lib/gpuroom"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: *ready

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: gpuroom
      POSTGRES_DB: gpuroom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      # Check over TCP, because at its first start the image runs a temporary server that listens only on the socket.
      test: [CMD, pg_isready, --dbname, "postgresql://gpuroom@127.0.0.1:5432/gpuroom"]
      interval: 5s
      start_period: 60s

  prometheus:
    <<: *prometheus
    command:
      - --config.file=/etc/prometheus/gpuroom/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    volumes: ["./dashboards/prometheus:/etc/prometheus/gpuroom:ro", "prometheus:/prometheus"]
    secrets: [gpuroom_user_token]

  grafana:
    image: grafana/grafana:12.3.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-secrets.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/gpuroom/gpuroom-cluster.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["${GRAFANA_LISTEN:-3000}:3000"]
    volumes:
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana:/etc/grafana/gpuroom:ro
      - grafana:/var/lib/grafana
    networks: [default, demo]
    healthcheck:
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s

  agent:
    <<: *gpuroom
    profiles: [gpu]
    command: [agent]
    # To find a job's owner, the agent needs the host's processes, their entries in /proc, and the host's user names.
    pid: host
    user: "0:0"
    cap_add: [SYS_PTRACE, DAC_READ_SEARCH]
    security_opt: ["no-new-privileges:true", "apparmor:unconfined"]
    # Use the host's name as the node name. Otherwise each new container would have a different name.
    uts: host
    environment:
      GPUROOM_URL: http://server:9478
      GPUROOM_AGENT_TOKEN: ${GPUROOM_AGENT_TOKEN:?run deploy/make-secrets.sh}
      GPUROOM_NODE: ${GPUROOM_NODE:-}
      GPUROOM_DATA: /var/lib/gpuroom-agent
      NVIDIA_DRIVER_CAPABILITIES: utility
    volumes:
      - agent:/var/lib/gpuroom-agent
      - /etc/passwd:/etc/passwd:ro
      # So that launches on the host and the server see each other's claims.
      - /tmp/gpuroom-claims:/tmp/gpuroom-claims
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      # Checks only that the driver library is present. If the agent stops reporting, the server raises node_down.
      test: [CMD, gpuroom, doctor, --has-driver]
      interval: 5m
      timeout: 60s
      start_period: 30s

  # The demo shares no token, volume or network with the server, its database or its Prometheus.
  demo:
    <<: *gpuroom
    profiles: [demo]
    command: [demo, --host, 0.0.0.0, --port, "9478", --access, open]
    ports: ["127.0.0.1:9479:9478"]
    networks: [demo]
    healthcheck: *ready

  demo-prometheus:
    <<: *prometheus
    profiles: [demo]
    command:
      - --config.file=/etc/prometheus/gpuroom/demo.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=1d
    volumes: ["./dashboards/prometheus:/etc/prometheus/gpuroom:ro", "demo-prometheus:/prometheus"]
    networks: [demo]

secrets:
  gpuroom_user_token: {environment: GPUROOM_USER_TOKEN}

networks:
  database: {internal: true}
  demo: {}

volumes:
  server: {}
  postgres: {}
  prometheus: {}
  grafana: {}
  agent: {}
  demo-prometheus: {}
