"""Rules, alerts, silences and the notification outbox."""
