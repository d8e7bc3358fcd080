global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: weir    # WeirNodeDown and the fleet dashboard look for this name
    file_sd_configs:
      - files: [nodes.yml]
