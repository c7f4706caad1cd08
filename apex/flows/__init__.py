"""How steps reach the learner: from replay, through a queue, or from a dataset alone."""
