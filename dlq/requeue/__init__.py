"""Sending entries back: claim, waves, outcomes, rescue and automatic retry."""
