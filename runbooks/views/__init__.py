"""The runbook pages."""
