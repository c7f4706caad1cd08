# For a run with metrics.port=9464. Beside one on this machine:
#   prometheus --config.file=deploy/prometheus/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 5s # A run that fails waits up to 20 s for one last scrape.
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: apex
    static_configs:
      # Keep the one that you use; the other shows as down.
      - targets:
          - head:9464 # ../compose.yaml
          - 127.0.0.1:9464 # This machine.
