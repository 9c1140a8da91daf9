"""Actions on entries: select, preview, start, follow and control."""
