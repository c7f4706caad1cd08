"""What do 2,000 workers cost the driver? See sides/ours_crowd.py for what is simulated.

python benchmarks/crowd.py [--seed 0]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from apex.plan import machine
from harness import side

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


def measure(seed):
    """From outside its processes, this ends the measurement as soon as that passes a limit."""
    began = time.monotonic()
    with ThreadPoolExecutor(1) as beside:
        run = beside.submit(side, "ours_crowd", "measure", seed)
        while not wait([run], 0.2).done:
            processes = psutil.Process().children(recursive=True)
            if taken := excess(processes, time.monotonic() - began):
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                raise SystemExit(f"the measurement was ended, since it took {taken}")
        return run.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    found = measure(parser.parse_args().seed)
    print("| Workers | The driver's cores | Requests a second | Of the possible steps |\n|---|---|---|---|")
    figures = f"{found['cores']:.2f} | {found['requests']:,.0f} | {found['used']:.0%}"
    print(f"| CartPole's speed, ratio off | {figures} |")
