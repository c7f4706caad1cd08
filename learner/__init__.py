"""Turns samples into weights and priorities."""
