"""Holds Python's garbage collector back while a large index or report is read."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """The many small objects of such a file all stay, and Python would go through them often."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 100, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
