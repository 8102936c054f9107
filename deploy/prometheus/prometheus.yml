# A complete configuration. If you already have one, copy the entries of rule_files and scrape_configs into it.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - echowatch.rules.yml

scrape_configs:
  - job_name: echowatch
    static_configs:
      - targets: ["127.0.0.1:9478"]
