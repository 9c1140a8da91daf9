"""The three doors for events: our own JSON, Sentry envelopes and OTLP."""
