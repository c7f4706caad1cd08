"""The run folder: its name, its lock, and writing to it safely."""
