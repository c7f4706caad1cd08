"""Loads a run's settings, and decides those that were left to `auto`."""
