"""Building millions of small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the collector of cycles, which would search all of them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def collect_seldom() -> None:
    """For lrkit's own processes: full collections are a third of a short command's time."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)
