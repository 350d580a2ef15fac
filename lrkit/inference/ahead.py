"""Stages of a stream: one that runs ahead in a thread, and one that outlives a fault."""

import atexit
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread

from lrkit.core.errors import MediaError

POLL = 0.1
PATIENCE = 1.0
"""Seconds to wait for a live source once it is no longer wanted. It may have stalled for good."""


class _Ended(Exception):
    pass


def ahead[Item](
    items: Iterable[Item], most: int, stop: Event | None = None, live_delay: int | None = None
) -> Iterator[Item]:
    """The same items and the same error, made up to `most` items early.

    Once `stop` is set it gives those that are made, and the `live_delay` that are on their way.
    """
    queue, unwanted = Queue[Item | Exception](most), Event()

    def make() -> None:
        try:
            for item in items:
                queue.put(item)
                if unwanted.is_set():
                    return
            raise _Ended
        except Exception as error:  # it is raised again in the thread that asked
            queue.put(error)

    def halt() -> None:
        unwanted.set()
        with suppress(Empty):
            queue.get_nowait()
        thread.join(None if live_delay is None else PATIENCE)

    thread = Thread(target=make, daemon=True)
    thread.start()
    atexit.register(halt)  # Python aborts if it ends while the thread is inside OpenCV
    left = math.inf
    try:
        while True:
            if stop and stop.is_set():
                left = min(left - 1, queue.qsize() + (live_delay or 0))
            if left <= 0:
                return
            try:
                made = queue.get(timeout=POLL if left == math.inf else PATIENCE)
            except Empty:
                if left == math.inf:
                    continue
                return
            if isinstance(made, _Ended):
                return
            if isinstance(made, Exception):
                raise made
            yield made
    finally:
        atexit.unregister(halt)
        halt()


def up_to_any_fault[Item, Result](
    items: Iterable[Item], stage: Callable[[Iterable[Item]], Iterable[Result]]
) -> Iterator[Result]:
    """If the items end in a `MediaError`, `stage` finishes what it holds before that is raised."""
    faults = []

    def readable() -> Iterator[Item]:
        try:
            yield from items
        except MediaError as fault:
            faults.append(fault)

    yield from stage(readable())
    if faults:
        raise faults[0]
