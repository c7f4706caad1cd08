"""Makes the heavy imports of a command that trains a little faster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """Pause the garbage collector, which spends a fifth of an import's time on objects that never die."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
