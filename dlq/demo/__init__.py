"""`triage up --demo`: a small shop, and the night when its billing breaks."""
