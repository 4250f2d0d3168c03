apiVersion: 1
providers:
  - name: sptnet
    type: file
    options: {path: /etc/grafana/dashboards}
