"""A script that runs the command in its arguments so that Linux kills the command when its parent ends.

Ray's two agents are started through it. Otherwise they would outlive a killed Ray by a minute.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    os.execvp(sys.argv[1], sys.argv[1:])
