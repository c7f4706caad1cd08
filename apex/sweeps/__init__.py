"""Sweeps: a grid of runs, and the table that compares them."""
