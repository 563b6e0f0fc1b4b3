name: csilink

x-csilink: &csilink
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  volumes: [kernels:/var/cache/csilink]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-service: &service
  <<: *csilink
  environment:
    CSILINK_HOST: 0.0.0.0  # Inside the container. Only the host's loopback is published.
    CSILINK_THREADS: "2"
  restart: unless-stopped
  stop_grace_period: 35s  # A service drains for up to 30 s.

x-health: &health
  interval: 10s
  timeout: 8s
  start_period: 10m  # The first start compiles the kernels.

services:
  ue:
    <<: *service
    command: [serve, ue]
    ports: [127.0.0.1:50051:50051]
    healthcheck:
      <<: *health
      test: [CMD, csilink, health, 127.0.0.1:50051]

  channel:
    <<: *service
    command: [serve, channel]
    ports: [127.0.0.1:50052:50052]
    healthcheck:
      <<: *health
      test: [CMD, csilink, health, 127.0.0.1:50052]

  bs:
    <<: *service
    command: [serve, bs]
    ports: [127.0.0.1:50053:50053]
    healthcheck:
      <<: *health
      test: [CMD, csilink, health, 127.0.0.1:50053]

  demo:
    <<: *csilink
    command: [demo, --ue, ue:50051, --channel, channel:50052, --bs, bs:50053]
    environment:
      COLUMNS: "110"
    depends_on:
      ue: {condition: service_healthy}
      channel: {condition: service_healthy}
      bs: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: [./prometheus.yml:/etc/prometheus/prometheus.yml:ro]
    ports: [127.0.0.1:9090:9090]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/csilink.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_LOG_LEVEL: warn
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/csilink.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/csilink.yaml:ro
      - ./grafana/csilink.json:/etc/grafana/dashboards/csilink.json:ro
    ports: [127.0.0.1:3000:3000]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  kernels:
