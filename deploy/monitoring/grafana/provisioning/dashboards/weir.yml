apiVersion: 1
providers:
  - name: weir
    folder: weir
    type: file
    options:
      path: /etc/grafana/dashboards
