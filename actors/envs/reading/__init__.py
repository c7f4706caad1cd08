"""Reads what an environment offers: its spaces, methods, masks, goals and `info`."""
