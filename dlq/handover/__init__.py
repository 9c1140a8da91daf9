"""The handover: one report of a shift, as a page and as Markdown."""
