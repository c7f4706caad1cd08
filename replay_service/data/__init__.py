"""What a step looks like: spaces, rows, views, and the windows that a sample reads."""
