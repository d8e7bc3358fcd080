# For `promtool test rules`. A sample is 30 s. Each case asks for every alert that fires, so a stray one fails it.
rule_files: [../../deploy/monitoring/prometheus/alerts.yml]
evaluation_interval: 30s
tests:
  - name: a loss fires for five minutes
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x60}
      - {series: 'weir_losses_total{instance="a", kind="pool_full", effect="failed"}', values: 0x19 3x40}
      - {series: 'weir_losses_total{instance="a", kind="missing", effect="degraded"}', values: 0x19 3x40}
      - {series: 'weir_losses_total{instance="a", kind="corrupt", effect="degraded"}', values: 0x60}
    promql_expr_test:
      - expr: &firing count by (alertname, instance, reason) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="WeirFramesLost", instance="a", reason="pool_full"}', value: 1}
          - {labels: '{alertname="WeirFramesLost", instance="a", reason="missing"}', value: 1}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  - name: a lossy link's drops are no loss
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x60}
      - {series: 'weir_losses_total{instance="a", kind="queue_full", effect="chosen"}', values: 0+9x60}
      - {series: 'weir_losses_total{instance="a", kind="receiver_gone", effect="chosen"}', values: 0+9x60}
      - {series: 'weir_losses_total{instance="a", kind="receiver_gone", effect="failed"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: what was counted before the first scrape fires
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x60}
      - {series: 'weir_losses_total{instance="a", kind="missing", effect="degraded"}', values: 3x60}
      - {series: 'weir_device_restarts_total{instance="a", device="d"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="WeirFramesLost", instance="a", reason="missing"}', value: 1}
          - {labels: '{alertname="WeirDeviceRestarted", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 6m, exp_samples: []}

  - name: a new run does not bring the counts of earlier runs back
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x60}
      - {series: 'weir_run_number{instance="a"}', values: 1+1x60}
      - {series: 'weir_losses_total{instance="a", kind="missing", effect="degraded"}', values: 3x60}
      - {series: 'weir_device_restarts_total{instance="a", device="d"}', values: 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: a restarted node that comes back with its old counts fires, and a clean one does not
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x19 2x19 3x20}
      - {series: 'weir_losses_total{instance="a", kind="missing", effect="degraded"}', values: 3x39 0x20}
      - {series: 'weir_device_restarts_total{instance="a", device="d"}', values: 1x39 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="WeirFramesLost", instance="a", reason="missing"}', value: 1}
          - {labels: '{alertname="WeirDeviceRestarted", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
      - {expr: *firing, eval_time: 21m, exp_samples: []}

  - name: a missed scrape does not bring old counts back
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x60}
      - {series: 'weir_losses_total{instance="a", kind="missing", effect="degraded"}', values: 3x19 stale 3x39}
      - {series: 'weir_device_restarts_total{instance="a", device="d"}', values: 1x19 stale 1x39}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: []}

  - name: a board falls silent and comes back
    interval: 30s
    input_series:
      - {series: 'weir_node_state{instance="a", state="running"}', values: 1x60}
      - {series: 'weir_device_info{instance="a", device="d", type="readout"}', values: 1x60}
      - {series: 'weir_device_state{instance="a", device="d", state="running"}', values: 1x60}
      - {series: 'weir_frames_acquired_total{instance="a", device="d"}', values: 0+100x10 1000x9 1100+100x39}
      - series: 'weir_source_idle_seconds{instance="a", device="d", source="fec=1"}'
        values: 0x10 30+30x9 0x39
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="WeirBoardSilent", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: a board never sends, until the run is stopped
    interval: 30s
    input_series:
      - {series: 'weir_node_state{instance="a", state="running"}', values: 1x10 0x49}
      - {series: 'weir_device_info{instance="a", device="d", type="readout"}', values: 1x60}
      - {series: 'weir_device_state{instance="a", device="d", state="running"}', values: 1x60}
      - {series: 'weir_frames_acquired_total{instance="a", device="d"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="WeirBoardSilent", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 6m, exp_samples: []}

  - name: silence is in order while idle (a), paused (b), or after a board's end (c)
    interval: 30s
    input_series:
      - {series: 'weir_node_state{instance="a", state="running"}', values: 0x60}
      - {series: 'weir_node_state{instance="a", state="idle"}', values: 1x60}
      - {series: 'weir_device_info{instance="a", device="d", type="readout"}', values: 1x60}
      - {series: 'weir_device_state{instance="a", device="d", state="running"}', values: 1x60}
      - {series: 'weir_frames_acquired_total{instance="a", device="d"}', values: 500x60}
      - {series: 'weir_node_state{instance="b", state="running"}', values: 0x19 1x40}
      - {series: 'weir_node_state{instance="b", state="paused"}', values: 1x19 0x40}
      - {series: 'weir_device_info{instance="b", device="d", type="readout"}', values: 1x60}
      - {series: 'weir_device_state{instance="b", device="d", state="running"}', values: 1x60}
      - {series: 'weir_frames_acquired_total{instance="b", device="d"}', values: 500x20 600+100x39}
      - {series: 'weir_source_idle_seconds{instance="b", device="d", source="fec=1"}', values: 0+30x20 0x39}
      - {series: 'weir_node_state{instance="c", state="running"}', values: 1x60}
      - {series: 'weir_device_info{instance="c", device="d", type="readout"}', values: 1x60}
      - {series: 'weir_device_state{instance="c", device="d", state="running"}', values: 0x60}
      - {series: 'weir_frames_acquired_total{instance="c", device="d"}', values: 500x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: one source of a board falls silent and comes back
    interval: 30s
    input_series:
      - {series: 'weir_node_state{instance="a", state="running"}', values: 1x60}
      - {series: 'weir_device_info{instance="a", device="d", type="readout"}', values: 1x60}
      - {series: 'weir_device_state{instance="a", device="d", state="running"}', values: 1x60}
      - {series: 'weir_frames_acquired_total{instance="a", device="d"}', values: 0+100x60}
      - {series: 'weir_source_idle_seconds{instance="a", device="d", source="fec=1"}', values: 0x60}
      - series: 'weir_source_idle_seconds{instance="a", device="d", source="fec=2"}'
        values: 0x10 30+30x9 0x39
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="WeirSourceSilent", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: a link without credit (a) and a full pool (b) fire, but not after the run (c)
    interval: 30s
    input_series:
      - {series: 'weir_node_state{instance="a", state="running"}', values: 1x60}
      - series: 'weir_socket_blocked_seconds_total{instance="a", device="d", channel="out"}'
        values: 0x10 27+27x9 270x39
      - {series: 'weir_node_state{instance="b", state="running"}', values: 1x60}
      - {series: 'weir_pool_slots{instance="b", device="d", state="used"}', values: 2x10 64x9 2x39}
      - {series: 'weir_pool_slots{instance="b", device="d", state="free"}', values: 62x10 0x9 62x39}
      - {series: 'weir_node_state{instance="c", state="running"}', values: 0x60}
      - {series: 'weir_pool_slots{instance="c", device="d", state="used"}', values: 64x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="WeirBackPressure", instance="a"}', value: 1}
          - {labels: '{alertname="WeirBackPressure", instance="b"}', value: 1}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: a restart fires for five minutes
    interval: 30s
    input_series:
      - {series: 'weir_node_start_time_seconds{instance="a"}', values: 1x60}
      - {series: 'weir_device_restarts_total{instance="a", device="d"}', values: 0x19 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="WeirDeviceRestarted", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  - name: trouble that lasts fires, but not while idle (b)
    interval: 30s
    input_series:
      - {series: 'weir_device_trouble{instance="a", device="d"}', values: 0 1 0x7 1x9 0x9}
      - {series: 'weir_device_trouble{instance="b", device="d"}', values: 1x29}
      - {series: 'weir_node_state{instance="b", state="idle"}', values: 1x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 30s, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="WeirDeviceInTrouble", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: a failed run fires until the next one, also where fail_on forgives its loss (b)
    interval: 30s
    input_series:
      - {series: 'weir_run_failed{instance="a"}', values: 0x9 1x9 0x9}
      - {series: 'weir_run_quality{instance="a", quality="failed"}', values: 0x9 1x9 0x9}
      - {series: 'weir_run_failed{instance="b"}', values: 0x29}
      - {series: 'weir_run_quality{instance="b", quality="failed"}', values: 0x9 1x9 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="WeirRunFailed", instance="a"}', value: 1}
          - {labels: '{alertname="WeirRunFailed", instance="b"}', value: 1}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: a disk is nearly full, and is cleared
    interval: 30s
    input_series:
      - {series: 'weir_disk_size_bytes{instance="a", device="d", directory="/d"}', values: 1e12x29}
      - series: 'weir_disk_free_bytes{instance="a", device="d", directory="/d"}'
        values: 5e11x9 5e10x9 5e11x9
      - {series: 'weir_recorder_bytes_written_total{instance="a", device="d"}', values: 0x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="WeirDiskLow", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: a disk fills at 100 MB/s, unless the recorder has another (b)
    interval: 30s
    input_series:
      - {series: 'weir_disk_size_bytes{instance="a", device="d", directory="/d"}', values: 1e12x39}
      - series: 'weir_disk_free_bytes{instance="a", device="d", directory="/d"}'
        values: 210e9-3e9x19 9e11x19
      - {series: 'weir_recorder_bytes_written_total{instance="a", device="d"}', values: 0+3e9x39}
      - {series: 'weir_disk_size_bytes{instance="b", device="d", directory="/d"}', values: 1e12x39}
      - series: 'weir_disk_free_bytes{instance="b", device="d", directory="/d"}'
        values: 210e9-3e9x19 9e11x19
      - {series: 'weir_recorder_bytes_written_total{instance="b", device="d"}', values: 0+3e9x39}
      - {series: 'weir_disk_size_bytes{instance="b", device="d", directory="/e"}', values: 1e12x39}
      - {series: 'weir_disk_free_bytes{instance="b", device="d", directory="/e"}', values: 9e11x39}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="WeirDiskFilling", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: a full disk fires with nothing written, and one of unknown size (b) does not
    interval: 30s
    input_series:
      - {series: 'weir_disk_size_bytes{instance="a", device="d", directory="/d"}', values: 1e12x39}
      - {series: 'weir_disk_free_bytes{instance="a", device="d", directory="/d"}', values: 0x39}
      - {series: 'weir_recorder_bytes_written_total{instance="a", device="d"}', values: 7x39}
      - {series: 'weir_disk_size_bytes{instance="b", device="d", directory="/d"}', values: 0x39}
      - {series: 'weir_disk_free_bytes{instance="b", device="d", directory="/d"}', values: 0x39}
      - {series: 'weir_recorder_bytes_written_total{instance="b", device="d"}', values: 0+3e9x39}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="WeirDiskFilling", instance="a"}', value: 1}
          - {labels: '{alertname="WeirDiskLow", instance="a"}', value: 1}

  - name: a node is down for more than a moment, and comes back
    interval: 30s
    input_series:
      - {series: 'up{job="weir", instance="a"}', values: 1 0 1x7 0x9 1x9}
      - {series: 'up{job="other", instance="b"}', values: 0x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 30s, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="WeirNodeDown", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 10m, exp_samples: []}
