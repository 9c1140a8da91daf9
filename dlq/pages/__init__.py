"""The pages about sources, entries and actions."""
