"""Builds the environment and opens the dataset, and checks that a config suits them."""
