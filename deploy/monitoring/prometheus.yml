# For compose.yml. The names resolve to every replica.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: drainline
    dns_sd_configs:
      - {names: [worker, ledger], type: A, port: 8471}
