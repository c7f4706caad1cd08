"""Minari datasets: reading, checking and writing them."""
