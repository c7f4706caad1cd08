"""One file for each algorithm: its settings, its policy and its loss."""
