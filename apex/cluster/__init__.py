"""Starts the nodes of a Ray cluster, and takes runs to one."""
