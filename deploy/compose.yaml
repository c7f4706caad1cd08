# A head, workers, Prometheus and Grafana on one Docker host. From this folder:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) GRAFANA_PASSWORD=...
#   docker compose up --build --detach --wait
#   docker compose exec head apex train cartpole metrics.port=9464 metrics.host=0.0.0.0 --address auto --out /runs/a
# EXTRAS="[box2d,mujoco]" builds the image with extras. `docker compose --profile gpu up ...` adds a node
# that holds a GPU for the learner; it needs NVIDIA's container toolkit.
# APEX_TOKEN=... SERVED_RUN=/runs/a docker compose --profile serve up --no-deps serve   serves a trained agent.
# With RUNS=/a/folder of the host, that folder is its /runs, in place of the volume.
name: apex

x-node: &node
  image: apex-rl:0.2.0
  init: true
  # Without a limit, each node would offer all of the host's memory as its own.
  mem_limit: ${NODE_MEMORY:-8gb}
  # Ray's object store takes up to 30% of a node's memory there. What it leaves costs nothing.
  shm_size: ${NODE_MEMORY:-8gb}
  stop_grace_period: 630s # A node waits up to 600 s for a run to save. With no run it ends at once.
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        EXTRAS: ${EXTRAS:-}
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

  worker: &worker
    <<: *node
    pull_policy: never # The head builds it.
    command: [apex, cluster, up, --block, --join, "head:6379", --cpus, "${WORKER_CPUS:-2}"]
    restart: unless-stopped
    # It waits for the head by itself. With depends_on, Docker would stop it before the head, and a run's
    # last save would lack this node's replay.
    entrypoint:
      - sh
      - -c
      - for _ in $$(seq 60); do apex cluster status --address head:6379 >/dev/null 2>&1 && break; sleep 2; done; exec "$$@"
      - sh
    deploy:
      replicas: ${WORKERS:-2}

  gpu:
    <<: *worker
    profiles: [gpu]
    command: [apex, cluster, up, --block, --join, "head:6379", --cpus, "0"] # No worker crowds the learner.
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  serve:
    image: apex-rl:0.2.0
    pull_policy: never # The head builds it.
    profiles: [serve]
    init: true
    restart: on-failure:3
    command: [apex, serve, "${SERVED_RUN:-/runs/a}", --host, 0.0.0.0, --port, "8765"]
    environment:
      APEX_TOKEN: ${APEX_TOKEN:-} # Without one, the server refuses to start.
    healthcheck:
      test: [CMD-SHELL, 'wget -qO- --header "Authorization: Bearer $$APEX_TOKEN" http://127.0.0.1:8765/health']
      interval: 10s
      start_period: 1m
    ports:
      - 127.0.0.1:8765:8765
    volumes:
      - ${RUNS:-runs}:/runs:ro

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
