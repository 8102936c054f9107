groups:
  - name: echowatch
    rules:
      - alert: EchowatchDown
        expr: up{job="echowatch"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "echowatch on {{ $labels.instance }} does not answer"

      - alert: EchowatchStalled
        expr: echowatch_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} is making no progress: /healthz gives the cause"

      - alert: EchowatchTrouble
        expr: echowatch_trouble == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "something is wrong with the {{ $labels.subject }}: /healthz gives the cause"

      # A site with no source and no data for 30 days is ignored: it is retired, or came from a backfill.
      # EISCAT runs in campaigns, so for PMSE the next rule watches the source instead.
      - alert: EchowatchFeedStale
        expr: |
          (
            time() - echowatch_newest_data_timestamp_seconds{stream!~"pmse|land-cover"} > 3 * 3600
            or time() - echowatch_newest_data_timestamp_seconds{stream="land-cover"} > 14 * 86400
          ) and on (instance, stream, site) (
            echowatch_source_success_timestamp_seconds or time() - echowatch_newest_data_timestamp_seconds < 30 * 86400
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} at {{ $labels.site }} has gone silent"

      - alert: EchowatchSourceFailing
        expr: time() - echowatch_source_success_timestamp_seconds > 2 * 3600 and increase(echowatch_source_errors_total[2h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} cannot read {{ $labels.source }}: `echowatch status` gives the error"

      # A long queue is not a fault while it is getting shorter.
      - alert: EchowatchBacklog
        expr: echowatch_queue_depth >= echowatch_queue_depth offset 30m and min_over_time(echowatch_queue_depth[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is not keeping up: {{ $value }} files are waiting"

      - alert: EchowatchRejections
        expr: |
          sum without (state) (increase(echowatch_inputs_total{state="rejected"}[3h])) > 3
          and sum without (state) (increase(echowatch_inputs_total{state="rejected"}[3h]))
            > 0.2 * sum without (state) (increase(echowatch_inputs_total[3h]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "over a fifth of {{ $labels.stream }} inputs are rejected: `echowatch status` gives the reasons"

      # On a machine without a GPU, set backend = "cpu" to silence this alert.
      - alert: EchowatchFellBackToCpu
        expr: echowatch_engine_info{backend="cpu", reason=~"auto:.*"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} runs on the CPU ({{ $labels.reason }})"

      - alert: EchowatchDiskLow
        expr: echowatch_disk_free_bytes < 0.05 * echowatch_disk_size_bytes or echowatch_disk_free_bytes < 5e9
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "the catalogue's disk has {{ $value | humanize }}B left"

      - alert: EchowatchAlertsUndelivered
        expr: echowatch_alerts_waiting > 0 or increase(echowatch_alerts_refused_total[6h]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "the webhook {{ $labels.webhook }} is not accepting alerts"
