# Rules for your own Prometheus, which notice when DLQ Triage cannot tell you itself.
# They assume a scrape job called dlq-triage: see metrics.md.
groups:
  - name: dlq-triage
    rules:
      - alert: TriageDown
        expr: up{job="dlq-triage"} == 0 or absent(up{job="dlq-triage"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: DLQ Triage or its database is down, so nobody is told of dead letters.
          description: They wait at their brokers. Run `triage doctor` on the server.
      - alert: TriageNotCheckingAlerts
        expr: time() - max(triage_heartbeat_timestamp_seconds{role="alerts"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: DLQ Triage has not finished checking its rules for over a minute.
          description: Check that `triage scheduler` is running, and read its log.
      - alert: TriageRoleDown
        expr: time() - max by (role) (triage_heartbeat_timestamp_seconds{role=~"worker|collector"}) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.role }} of DLQ Triage has stopped.
          description: The worker also stops when Redis is down. Run `triage doctor` on the server.
      - alert: TriageCannotNotify
        expr: max by (channel) (triage_notifications_pending) > 0 and max by (channel) (triage_channel_breaker_state) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: DLQ Triage cannot deliver notifications to {{ $labels.channel }}.
          description: Its Channels page says why, and its Alerts page shows what is firing.
      - alert: TriageHasNoChannel
        expr: max(triage_channels) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: DLQ Triage has no channel, so its alerts notify nobody.
