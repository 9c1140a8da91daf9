"""Dead letters: sources, entries and actions."""
