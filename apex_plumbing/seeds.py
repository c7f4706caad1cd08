"""Independent streams of randomness from the run's one seed."""

import numpy as np


def derive_seed(seed: int, role: str, index: int = 0) -> int:
    """Gymnasium seeds environment i with seed + i, so neighbouring workers need distant seeds."""
    sequence = np.random.SeedSequence(seed, spawn_key=(index, *role.encode()))
    return int(sequence.generate_state(1)[0] >> 1)
