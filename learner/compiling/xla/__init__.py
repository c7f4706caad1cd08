"""Turns a tape into a program for the CPU, through JAX's compiler, XLA. Nothing else imports JAX."""
