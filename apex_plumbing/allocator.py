"""Tunes the memory allocator, which decides how fast a process handles images."""

import numpy as np


def keep_freed_memory() -> None:
    """glibc hands freed blocks back to the kernel, so each call would fault its arrays in again.

    Once it has seen one large block freed, it keeps blocks up to that size, which can be at most 32 MiB.
    """
    np.empty(2**25 - 2**16, np.uint8)
