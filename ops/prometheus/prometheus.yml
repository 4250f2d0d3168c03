global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rules take one job for one stream, and any job name that starts with "sptnet".
  - job_name: sptnet
    # Compose gives a service's name one address for each replica.
    dns_sd_configs:
      - names: [worker, discoverer]
        type: A
        port: 8000
        refresh_interval: 10s
