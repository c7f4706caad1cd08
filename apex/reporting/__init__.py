"""Tells people and other programs how a run goes: the display, its files, Prometheus and TensorBoard."""
