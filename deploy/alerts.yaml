# Prometheus alert rules. The scrape job is expected to be called `tailrace`.
groups:
  - name: tailrace
    rules:
      - alert: TailraceUnreachable
        expr: up{job="tailrace"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tailrace on {{ $labels.instance }} doesn't answer"
          description: See `systemctl status 'tailrace*'` there.

      - alert: TailraceTaskFailed
        expr: tailrace_phase{phase="failed"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.task }} has failed"
          description: "`tailrace status` gives the cause and its fix."

      - alert: TailraceTaskStuck
        expr: tailrace_stalled_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.task }} has made no progress for {{ $value | humanizeDuration }}"
          description: "`tailrace status` says what it is waiting for."

      - alert: TailraceLagging
        expr: tailrace_lag_seconds > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} is {{ $value | humanizeDuration }} behind"
          description: "`tailrace status` says which side limits it."

      - alert: TailraceBinlogRunningOut
        expr: tailrace_binlog_retention_left_seconds <= tailrace_binlog_retention_seconds / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.task }} has {{ $value | humanizeDuration }} of binlog retention left"
          description: Raise the source's retention now. After a purge, the task must load again.

      - alert: TailraceTableSuspended
        expr: tailrace_table_suspended == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} has suspended {{ $labels.schema }}.{{ $labels.table }}"
          description: "`tailrace status` gives the cause and the way to go on."

      - alert: TailraceRowsRejected
        expr: tailrace_table_rejected_rows > 0
        labels: {severity: warning}
        annotations:
          summary: "The target has refused rows of {{ $labels.schema }}.{{ $labels.table }}"
          description: They are kept in awsdms_apply_exceptions.

      - alert: TailraceRowsDiffer
        expr: tailrace_table_validation_failed_rows > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rows of {{ $labels.schema }}.{{ $labels.table }} differ"
          description: Run `tailrace validate --repair`.

      - alert: TailraceSpillFilling
        expr: tailrace_buffer_bytes{buffer="spill"} / tailrace_buffer_limit_bytes{buffer="spill"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.task }} has used {{ $value | humanizePercentage }} of its spill quota"
          description: At the quota it stops reading the binlog. Raise SpillQuotaMB, or speed up the target.
