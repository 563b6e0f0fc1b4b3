global:
  scrape_interval: 2s

scrape_configs:
  - job_name: ue
    static_configs:
      - targets: ["ue:9451"]
  - job_name: channel
    static_configs:
      - targets: ["channel:9452"]
  - job_name: bs
    static_configs:
      - targets: ["bs:9453"]
