global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [../monitoring/alerts.yaml]
scrape_configs:
  - job_name: stream-nb
    static_configs:
      - targets: ["worker-a:9464", "worker-b:9464"]
