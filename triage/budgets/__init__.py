"""Service level objectives, error budgets and the errors dashboard."""
