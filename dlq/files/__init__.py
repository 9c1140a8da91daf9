"""Entries in and out of files."""
