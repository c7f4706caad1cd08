apiVersion: 1

providers:
  - name: apex
    type: file
    options:
      path: /var/lib/grafana/dashboards
