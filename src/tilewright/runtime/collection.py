"""Holds off Python's garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """IR is millions of linked objects that mostly stay alive; scanning them again and again is wasted."""
    if not gc.isenabled():  # whoever disabled it, perhaps another thread, will enable it again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
