"""Groups, error events and their intake, and changes."""
