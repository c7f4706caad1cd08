"""Turns a config into sizes, seeds and deadlines, before any process starts."""
