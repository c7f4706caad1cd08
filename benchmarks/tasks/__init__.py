"""The tasks of suite.py, and how they are run and scored."""
