"""Saved runs: a JSON manifest, and the safetensors files that it names. No pickle."""
