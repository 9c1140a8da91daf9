"""The Django project, and what all failures share."""
