"""The API calls about sources, entries and actions."""
