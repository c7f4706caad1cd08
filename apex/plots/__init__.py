"""Learning curves of finished runs, with bands over seeds."""
