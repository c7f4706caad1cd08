"""Brings the learner its batches: one feed for each flow."""
