# A head, workers, Prometheus and Grafana on one Docker host. From this folder:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) GRAFANA_PASSWORD=...
#   docker compose up --build --detach --wait
#   docker compose exec head apex train cartpole metrics.port=9464 metrics.host=0.0.0.0 --address auto --out /runs/a
name: apex

x-node: &node
  image: apex-rl:0.1.0
  init: true
  shm_size: 2gb # Ray's object store lives there.
  stop_grace_period: 30s
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [apex, cluster, up, --block]
    healthcheck:
      test: [CMD, apex, cluster, status]
      interval: 10s
      timeout: 20s
      start_period: 2m
    ports:
      - 127.0.0.1:8265:8265 # Takes jobs, from those who have the token.
    volumes:
      - runs:/runs

  worker:
    <<: *node
    pull_policy: never # The head builds it.
    command: [apex, cluster, up, --block, --join, "head:6379", --cpus, "${WORKER_CPUS:-2}"]
    restart: unless-stopped
    depends_on:
      head:
        condition: service_healthy
    deploy:
      replicas: ${WORKERS:-2}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the admin user}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    depends_on: [prometheus]

volumes:
  runs:
  prometheus:
