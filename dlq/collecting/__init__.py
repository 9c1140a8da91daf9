"""Taking dead letters in: read, diagnose, store in one transaction, acknowledge."""
