"""Finds and builds the environment that a config names."""
