# Scraping with the Prometheus operator, which ignores the annotations of rayjob.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: apex
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: apex
  podMetricsEndpoints:
    - port: apex-metrics
      interval: 15s
      relabelings:
        - {targetLabel: job, replacement: apex}
