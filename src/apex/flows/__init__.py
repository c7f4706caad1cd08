"""How steps reach the learner: from replay, or through a queue."""
