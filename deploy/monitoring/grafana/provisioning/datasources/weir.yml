apiVersion: 1
datasources:
  - name: Prometheus
    uid: weir-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      timeInterval: 5s    # Prometheus's scrape_interval, from which Grafana works out $__rate_interval
