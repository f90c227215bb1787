rule_files: [alerts.yml]
tests:
  - name: a healthy pool, with brief hiccups
    interval: 1m
    input_series:
      - {series: 'drainline_worker_ready{pool="p",version="v1"}', values: 1+0x20}
      - {series: 'drainline_partitions{pool="p"}', values: 1+0x20}
      - {series: 'drainline_frontier_age_seconds{pool="p",partition="0"}', values: 2+0x20}
      - {series: 'drainline_partition_owned{pool="p",partition="0"}', values: 1+0x18 0 1}
      - {series: 'drainline_version_share{pool="p",version="v1"}', values: 1+0x20}
      - {series: 'drainline_workers{pool="p",version="v1"}', values: 2+0x20}
      - {series: 'drainline_unresolved_effects{pool="p",partition="0"}', values: 0+0x20}
      - {series: 'drainline_lost_records{pool="p",partition="0"}', values: 0+0x20}
      - {series: 'drainline_unread_records{pool="p",partition="0"}', values: 20+0x18 5000 5000}
      - {series: 'drainline_oldest_wait_seconds{pool="p",version="v1"}', values: 1+0x20}
      - {series: 'drainline_outcomes_total{pool="p",version="v1",outcome="completed"}', values: 0+100x20}
      - {series: 'drainline_outcomes_total{pool="p",version="v1",outcome="failed"}', values: 0+1x20}
      - {series: 'drainline_fences_total{pool="p",version="v1"}', values: 0+0x10 1+0x9}
      - {series: 'drainline_commit_seconds_bucket{pool="p",version="v1",le="1.0"}', values: 0+100x20}
      - {series: 'drainline_commit_seconds_bucket{pool="p",version="v1",le="2.5"}', values: 0+100x20}
      - {series: 'drainline_commit_seconds_bucket{pool="p",version="v1",le="+Inf"}', values: 0+100x20}
      - {series: 'drainline_unfinished_drains{pool="p",overdue="false"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'drainline_worker_ready{pool="p",version="v1"}', values: 1+0x20}
      - {series: 'drainline_partitions{pool="p"}', values: 1+0x20}
      - {series: 'drainline_frontier_age_seconds{pool="p",partition="0"}', values: 0+60x20}
      - {series: 'drainline_partition_owned{pool="p",partition="0"}', values: 0+0x20}
      - {series: 'drainline_version_share{pool="p",version="v1"}', values: 1+0x20}
      - {series: 'drainline_workers{pool="p",version="v1"}', values: 0+0x20}
      - {series: 'drainline_unresolved_effects{pool="p",partition="0"}', values: 1+0x20}
      - {series: 'drainline_lost_records{pool="p",partition="0"}', values: 7+0x20}
      - {series: 'drainline_unread_records{pool="p",partition="0"}', values: 0+500x20}
      - {series: 'drainline_oldest_wait_seconds{pool="p",version="v1"}', values: 0+60x20}
      - {series: 'drainline_outcomes_total{pool="p",version="v1",outcome="completed"}', values: 0+100x20}
      - {series: 'drainline_outcomes_total{pool="p",version="v1",outcome="failed"}', values: 0+10x20}
      - {series: 'drainline_fences_total{pool="p",version="v1"}', values: 0+1x20}
      - {series: 'drainline_commit_seconds_bucket{pool="p",version="v1",le="1.0"}', values: 0+10x20}
      - {series: 'drainline_commit_seconds_bucket{pool="p",version="v1",le="2.5"}', values: 0+100x20}
      - {series: 'drainline_commit_seconds_bucket{pool="p",version="v1",le="+Inf"}', values: 0+100x20}
      - {series: 'drainline_unfinished_drains{pool="p",overdue="true"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrainlineFrontierStale"}', value: 1}
          - {labels: '{alertname="DrainlinePartitionUnowned"}', value: 1}
          - {labels: '{alertname="DrainlineVersionWithoutWorkers"}', value: 1}
          - {labels: '{alertname="DrainlineUnresolvedEffects"}', value: 1}
          - {labels: '{alertname="DrainlineInputLost"}', value: 1}
          - {labels: '{alertname="DrainlineInputStalled"}', value: 1}
          - {labels: '{alertname="DrainlineTurnsWaiting"}', value: 1}
          - {labels: '{alertname="DrainlineTurnsFailing"}', value: 1}
          - {labels: '{alertname="DrainlineWorkersFenced"}', value: 1}
          - {labels: '{alertname="DrainlineSlowCommits"}', value: 1}
          - {labels: '{alertname="DrainlineDrainOverdue"}', value: 1}

  - name: workers without a ledger
    interval: 1m
    input_series:
      - {series: 'drainline_worker_ready{pool="p"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrainlineLedgerMissing"}', value: 1}

  - name: a ledger that folds nothing, and no worker
    interval: 1m
    input_series:
      - {series: 'drainline_partitions{pool="p"}', values: 8+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrainlineWorkersMissing"}', value: 1}
          - {labels: '{alertname="DrainlineFrontierStale"}', value: 1}

  - name: nothing at all
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DrainlineNothingScraped"}', value: 1}
