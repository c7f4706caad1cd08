"""The CPU or GPU that the learner runs on, and copies to it."""
