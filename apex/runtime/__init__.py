"""Starts, calls and replaces the processes of a run, on Ray or in this process."""
