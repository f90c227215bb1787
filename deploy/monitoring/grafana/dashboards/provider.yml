apiVersion: 1
providers:
  - name: Drainline
    options: {path: /etc/grafana/provisioning/dashboards}
