"""Each worker process of a Ray that we start imports this first, whatever it will hold.

It has inherited blocked signals from Ray's own processes, and would hand them on, as to a job's driver.
SIGINT stays as Ray has it, since Ray cancels a task by that signal's handler.
"""

import signal

from apex.runtime import ray_internals, signals

ray_internals.leave_sigterm_alone()
signals.outlive([signal.SIGTERM, signal.SIGHUP])
