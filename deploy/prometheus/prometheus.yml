# A whole configuration. To add to one that you have, take its two entries.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - echowatch.rules.yml

scrape_configs:
  - job_name: echowatch
    static_configs:
      - targets: ["127.0.0.1:9478"]
