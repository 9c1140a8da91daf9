"""Runbook pages, their revisions and the built-in set."""
