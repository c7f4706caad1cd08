"""The work that every side does alike."""

import time

OBS_SIZE, EPISODE, N_STEP, GAMMA = 17, 200, 3, 0.99


def rate(work, seconds):
    """Calls per second, after a tenth of the time spent warming up."""
    for duration in (seconds / 10, seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            work()
            calls += 1
    return calls / elapsed
