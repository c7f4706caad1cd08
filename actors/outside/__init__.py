"""Simulators that connect from outside, for training and for `apex serve`. See docs/outside.md."""
