"""Counts of what replay holds and serves."""
