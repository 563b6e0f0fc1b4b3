apiVersion: 1
providers:
  - name: csilink
    type: file
    options:
      path: /etc/grafana/dashboards
