"""Each worker process of a Ray that we start imports this first, whatever it will hold.

Such a process inherits blocked signals from Ray's own, and would pass them on to children such as a job's
driver. So this unblocks them. SIGINT is left alone, since Ray cancels tasks through its handler.
"""

import signal

from apex.runtime import ray_internals, signals

ray_internals.leave_sigterm_alone()
signals.outlive([signal.SIGTERM, signal.SIGHUP])
