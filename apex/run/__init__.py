"""Wires the cores together and drives them, on Ray or inline."""
