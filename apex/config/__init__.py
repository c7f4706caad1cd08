"""Reads, layers and checks a run's settings."""
