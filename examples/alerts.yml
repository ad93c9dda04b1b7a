# Prometheus alert rules for three targets: acquiring takes under 100 ms, fewer than 5 callers
# wait, and no lease runs out.
groups:
  - name: fastlock
    rules:
      - alert: FastlockSlowAcquire
        # Every outcome counts, since a wait that timed out was slow too.
        expr: |
          histogram_quantile(0.99,
            sum by (job, group, le) (rate(fastlock_lock_acquire_time_seconds_bucket[5m]))
          ) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: More than 1% of {{ $labels.group }} locks take over 100 ms to acquire.

      - alert: FastlockLongQueue
        expr: sum by (job, group) (fastlock_lock_wait_queue_size) >= 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} callers are waiting for {{ $labels.group }} locks."

      - alert: FastlockLeaseExpired
        # A fixed lease that ran out, or a renewed one that could not be renewed in time.
        expr: |
          sum by (job, group) (
            increase(fastlock_lock_lease_expirations_total[10m])
            + ignoring (cause) increase(fastlock_lock_losses_total{cause="unrenewed"}[10m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: The lease of a lock in {{ $labels.group }} ran out before its release.
