"""Defines a run's metrics, and adds them up."""
