# Each alert has an entry in docs/guide/runbook.md, and cases in test/monitoring/alerts_test.yml.
groups:
  - name: weir
    rules:
      # Every kind of loss in docs/reference/losses.md, but for those that the user chose.
      - record: weir:frames_lost:total
        expr: label_replace(weir_losses_total{effect!="chosen"}, "reason", "$1", "kind", "(.+)")

      # increase() cannot see what was counted before a node's first scrape. So any count above 0 is news too,
      # unless its series was there five minutes ago, and the node has been up since.
      - alert: WeirFramesLost
        expr: |
          increase(weir:frames_lost:total[5m]) > 0
          or (weir:frames_lost:total > 0 unless (
            last_over_time(weir:frames_lost:total[1h] offset 5m)
            and on (instance) changes(weir_node_start_time_seconds[5m]) == 0))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: data was lost or spoiled at {{ $labels.device }} ({{ $labels.reason }})"
          runbook: docs/guide/runbook.md#weirframeslost

      # A board that has never sent has no source, and so no weir_source_idle_seconds.
      - alert: WeirBoardSilent
        expr: |
          rate(weir_frames_acquired_total[1m]) == 0
          and on (instance, device) weir_device_info{type="readout"}
          and on (instance, device) weir_device_state{state="running"} == 1
          and on (instance) weir_node_state{state="running"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: no frame comes from {{ $labels.device }}"
          runbook: docs/guide/runbook.md#weirboardsilent

      - alert: WeirSourceSilent
        expr: |
          weir_source_idle_seconds > 60
          and on (instance, device) rate(weir_frames_acquired_total[1m]) > 0
          and on (instance) weir_node_state{state="running"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.source }} of {{ $labels.device }} has stopped sending"
          runbook: docs/guide/runbook.md#weirsourcesilent

      # A pool can fill before a link runs out of credit, and the other way round.
      - alert: WeirBackPressure
        expr: |
          max by (job, instance, node, device) (
            rate(weir_socket_blocked_seconds_total[1m]) > 0.5
            or sum without (state) (avg_over_time(weir_pool_slots{state="used"}[1m]))
              / sum without (state) (weir_pool_slots) > 0.8)
          and on (instance) weir_node_state{state=~"running|draining"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.device }} is held back by a device after it"
          runbook: docs/guide/runbook.md#weirbackpressure

      # The same form as WeirFramesLost.
      - alert: WeirDeviceRestarted
        expr: |
          increase(weir_device_restarts_total[5m]) > 0
          or (weir_device_restarts_total > 0 unless (
            last_over_time(weir_device_restarts_total[1h] offset 5m)
            and on (instance) changes(weir_node_start_time_seconds[5m]) == 0))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.device }} died and was started again"
          runbook: docs/guide/runbook.md#weirdevicerestarted

      - alert: WeirDeviceInTrouble
        expr: |
          weir_device_trouble == 1
          unless on (instance) weir_node_state{state=~"idle|finished"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: something keeps {{ $labels.device }} from working"
          runbook: docs/guide/runbook.md#weirdeviceintrouble

      - alert: WeirRunFailed
        expr: |
          weir_run_failed == 1
          or max without (quality) (weir_run_quality{quality="failed"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: the present or last run has failed"
          runbook: docs/guide/runbook.md#weirrunfailed

      - alert: WeirDiskLow
        expr: weir_disk_free_bytes / weir_disk_size_bytes < 0.1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.directory }} has {{ $value | humanizePercentage }} free"
          runbook: docs/guide/runbook.md#weirdisklow

      # The roomiest directory counts, not their sum, as several may share a disk. The floor of 100 MB keeps
      # the alert on once the disk is full and nothing more is written.
      - alert: WeirDiskFilling
        expr: |
          max without (directory) (weir_disk_free_bytes and weir_disk_size_bytes > 0)
          < clamp_min(30 * 60 * rate(weir_recorder_bytes_written_total[2m]), 100e6)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.device }} has room for less than 30 minutes"
          runbook: docs/guide/runbook.md#weirdiskfilling

      - alert: WeirNodeDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The node at {{ $labels.instance }} does not answer"
          runbook: docs/guide/runbook.md#weirnodedown
