# Scrapes the pipeline `default`, whose source is `pg`. The rules and the dashboard need the `pipeline` label.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rdi-operator
    metrics_path: /operator/metrics
    static_configs: [{targets: ["127.0.0.1:8080"]}]
  - job_name: rdi-default-processor
    metrics_path: /processor/metrics  # for the pipeline `orders`: /orders/processor/metrics
    static_configs: [{targets: ["127.0.0.1:8080"], labels: {pipeline: default}}]
  - job_name: rdi-default-pg
    metrics_path: /collector-pg/metrics
    static_configs: [{targets: ["127.0.0.1:8080"], labels: {pipeline: default}}]
