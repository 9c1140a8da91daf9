"""Configuration as code: what `triage apply` reads, and how it makes it so."""
