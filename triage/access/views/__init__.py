"""The pages for logging in, and for users, tokens and the audit trail."""
