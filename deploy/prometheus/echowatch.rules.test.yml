# promtool test rules echowatch.rules.test.yml
# The test's clock starts at 0, so earlier times are negative.
rule_files:
  - echowatch.rules.yml
evaluation_interval: 5m

tests:
  - name: a daemon that is down or stalled
    interval: 1m
    input_series:
      - {series: 'up{job="echowatch", instance="box"}', values: 1x20 0x20}
      - {series: 'up{job="other", instance="box"}', values: 0x40}
      - {series: 'echowatch_healthy{stream="pmse"}', values: 1x20 0x20}
      - {series: 'echowatch_trouble{subject="disk"}', values: 0x20 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: EchowatchTrouble}
      - eval_time: 35m
        alertname: EchowatchTrouble
        exp_alerts:
          - exp_labels: {subject: disk, severity: critical}
            exp_annotations: {summary: "something is wrong with the disk: /healthz gives the cause"}
      - {eval_time: 20m, alertname: EchowatchDown}
      - {eval_time: 20m, alertname: EchowatchStalled}
      - eval_time: 35m
        alertname: EchowatchDown
        exp_alerts:
          - exp_labels: {job: echowatch, instance: box, severity: critical}
            exp_annotations: {summary: echowatch on box does not answer}
      - eval_time: 35m
        alertname: EchowatchStalled
        exp_alerts:
          - exp_labels: {stream: pmse, severity: critical}
            exp_annotations: {summary: "pmse is making no progress: /healthz gives the cause"}

  - name: silent feeds, but no campaign radar, satellite between passes or archive
    interval: 5m
    input_series:
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="spread-f", site="LIVE"}', values: 0+300x60}
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="spread-f", site="DIED"}', values: 0x60}
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="spread-f", site="ARCHIVE"}', values: -9000000x60}
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="insects", site="NEVER"}', values: -9000000x60}
      - {series: 'echowatch_source_success_timestamp_seconds{stream="insects", site="NEVER", source="f"}', values: 0+300x60}
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="pmse", site="ESR"}', values: -900000x60}
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="land-cover", site="DUE"}', values: -1000000x60}
      - {series: 'echowatch_newest_data_timestamp_seconds{stream="land-cover", site="LATE"}', values: -1200000x60}
    alert_rule_test:
      - eval_time: 2h
        alertname: EchowatchFeedStale
        exp_alerts:
          - &never
            exp_labels: {stream: insects, site: NEVER, severity: warning}
            exp_annotations: {summary: insects at NEVER has gone silent}
      - eval_time: 4h
        alertname: EchowatchFeedStale
        exp_alerts:
          - *never
          - exp_labels: {stream: spread-f, site: DIED, severity: warning}
            exp_annotations: {summary: spread-f at DIED has gone silent}
          - exp_labels: {stream: land-cover, site: LATE, severity: warning}
            exp_annotations: {summary: land-cover at LATE has gone silent}

  - name: a source that keeps failing, but not one that fails now and then
    interval: 5m
    input_series:
      - {series: 'echowatch_source_success_timestamp_seconds{stream="pmse", source="madrigal"}', values: 0x40}
      - {series: 'echowatch_source_errors_total{stream="pmse", source="madrigal"}', values: 0+1x40}
      - {series: 'echowatch_source_success_timestamp_seconds{stream="spread-f", source="giro"}', values: 0+300x40}
      - {series: 'echowatch_source_errors_total{stream="spread-f", source="giro"}', values: 0+1x40}
    alert_rule_test:
      - eval_time: 3h
        alertname: EchowatchSourceFailing
        exp_alerts:
          - exp_labels: {stream: pmse, source: madrigal, severity: warning}
            exp_annotations: {summary: "pmse cannot read madrigal: `echowatch status` gives the error"}

  - name: a queue that grows, but not one that is being worked off
    interval: 5m
    input_series:
      - {series: 'echowatch_queue_depth{stream="pmse"}', values: 0+10x30}
      - {series: 'echowatch_queue_depth{stream="spread-f"}', values: 9000-100x30}
      - {series: 'echowatch_queue_depth{stream="insects"}', values: 0x30}
    alert_rule_test:
      - eval_time: 2h
        alertname: EchowatchBacklog
        exp_alerts:
          - exp_labels: {stream: pmse, severity: warning}
            exp_annotations: {summary: "pmse is not keeping up: 240 files are waiting"}

  - name: many rejections, but not a few among many
    interval: 5m
    input_series:
      - {series: 'echowatch_inputs_total{stream="pmse", state="rejected"}', values: 0+1x30}
      - {series: 'echowatch_inputs_total{stream="pmse", state="done"}', values: 0+2x30}
      - {series: 'echowatch_inputs_total{stream="spread-f", state="rejected"}', values: 0+1x30}
      - {series: 'echowatch_inputs_total{stream="spread-f", state="done"}', values: 0+50x30}
    alert_rule_test:
      - eval_time: 2h
        alertname: EchowatchRejections
        exp_alerts:
          - exp_labels: {stream: pmse, severity: warning}
            exp_annotations: {summary: "over a fifth of pmse inputs are rejected: `echowatch status` gives the reasons"}

  - name: a fallback, a filling disk and a dead webhook
    interval: 5m
    input_series:
      - {series: 'echowatch_engine_info{stream="pmse", backend="cpu", reason="auto: no GPU"}', values: 1x20}
      - {series: 'echowatch_engine_info{stream="insects", backend="cpu", reason="asked for"}', values: 1x20}
      - {series: 'echowatch_engine_info{stream="spread-f", backend="tensorrt", reason="auto: a GPU is usable"}', values: 1x20}
      - {series: echowatch_disk_size_bytes, values: 1e12x20}
      - {series: echowatch_disk_free_bytes, values: 5e11x5 4e10x15}
      - {series: 'echowatch_alerts_waiting{webhook="chat"}', values: 0 1x19}
    alert_rule_test:
      - {eval_time: 20m, alertname: EchowatchDiskLow}
      - {eval_time: 20m, alertname: EchowatchAlertsUndelivered}
      - eval_time: 1h
        alertname: EchowatchFellBackToCpu
        exp_alerts:
          - exp_labels: {stream: pmse, backend: cpu, reason: "auto: no GPU", severity: warning}
            exp_annotations: {summary: "pmse runs on the CPU (auto: no GPU)"}
      - eval_time: 1h
        alertname: EchowatchDiskLow
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "the catalogue's disk has 40GB left"}
      - eval_time: 1h
        alertname: EchowatchAlertsUndelivered
        exp_alerts:
          - exp_labels: {webhook: chat, severity: warning}
            exp_annotations: {summary: the webhook chat is not accepting alerts}
