"""What 2,000 workers cost the driver. See ours/crowd.py for what is simulated.

This has taken a virtual machine down, for a cause that is not known. Run it only on one that you can restart.
"""

from contextlib import suppress

import psutil

from apex.plan import machine
from harness import Row, main

# The run is planned for a cluster that does not exist, so nothing else holds it to this machine's size.
MOST_MEMORY = 0.5  # As a share of the machine's.
MOST_PROCESSES = 30
MOST_THREADS = 1000
MOST_SECONDS = 300


def excess(processes, seconds):
    """The limit that the measurement has passed, if any."""
    memory = threads = 0
    for process in processes:
        with suppress(psutil.Error):
            memory += process.memory_info().rss
            threads += process.num_threads()
    limits = {
        "bytes of memory": (memory, MOST_MEMORY * machine.memory()),
        "processes": (len(processes), MOST_PROCESSES),
        "threads": (threads, MOST_THREADS),
        "seconds": (seconds, MOST_SECONDS),
    }
    return next((f"{used:,.0f} {what}" for what, (used, most) in limits.items() if used > most), None)


if __name__ == "__main__":
    main(__doc__, {"crowd/2,000 workers": Row("ours.crowd:measure", 1)}, limit=excess)
