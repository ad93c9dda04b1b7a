# For `promtool test rules`. In each test only the groups that miss the target may alert.
rule_files:
  - ../../examples/alerts.yml
tests:
  - interval: 1m
    input_series:
      - series: fastlock_lock_acquire_time_seconds_bucket{job="shop",group="slow",le="0.1"}
        values: 0+980x20
      - series: fastlock_lock_acquire_time_seconds_bucket{job="shop",group="slow",le="0.25"}
        values: 0+1000x20
      - series: fastlock_lock_acquire_time_seconds_bucket{job="shop",group="slow",le="+Inf"}
        values: 0+1000x20
      - series: fastlock_lock_acquire_time_seconds_bucket{job="shop",group="quick",le="0.1"}
        values: 0+995x20
      - series: fastlock_lock_acquire_time_seconds_bucket{job="shop",group="quick",le="0.25"}
        values: 0+1000x20
      - series: fastlock_lock_acquire_time_seconds_bucket{job="shop",group="quick",le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - alertname: FastlockSlowAcquire
        eval_time: 3m
      - alertname: FastlockSlowAcquire
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: shop, group: slow, severity: warning}
            exp_annotations: {summary: More than 1% of slow locks take over 100 ms to acquire.}

  - interval: 1m
    input_series:
      - series: fastlock_lock_wait_queue_size{job="shop",instance="a",group="long"}
        values: 2+0x10
      - series: fastlock_lock_wait_queue_size{job="shop",instance="b",group="long"}
        values: 3+0x10
      - series: fastlock_lock_wait_queue_size{job="shop",instance="a",group="short"}
        values: 4+0x10
    alert_rule_test:
      - alertname: FastlockLongQueue
        eval_time: 1m
      - alertname: FastlockLongQueue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shop, group: long, severity: warning}
            exp_annotations: {summary: 5 callers are waiting for long locks.}

  - interval: 1m
    input_series:
      - series: fastlock_lock_lease_expirations_total{job="shop",group="fixed"}
        values: 3+0x4 4+0x20
      - series: fastlock_lock_losses_total{job="shop",group="fixed",cause="unrenewed"}
        values: 0+0x25
      - series: fastlock_lock_lease_expirations_total{job="shop",group="renewed"}
        values: 0+0x25
      - series: fastlock_lock_losses_total{job="shop",group="renewed",cause="unrenewed"}
        values: 0+0x4 1+0x20
      - series: fastlock_lock_losses_total{job="shop",group="renewed",cause="closed"}
        values: 0+1x25
    alert_rule_test:
      - alertname: FastlockLeaseExpired
        eval_time: 4m
      - alertname: FastlockLeaseExpired
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: shop, group: fixed, severity: critical}
            exp_annotations: {summary: The lease of a lock in fixed ran out before its release.}
          - exp_labels: {job: shop, group: renewed, severity: critical}
            exp_annotations: {summary: The lease of a lock in renewed ran out before its release.}
      - alertname: FastlockLeaseExpired
        eval_time: 20m
