# Each node's monitoring.listen. Prometheus reads this file again when it changes.
- targets:
    - 127.0.0.1:9410
