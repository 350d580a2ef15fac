"""Making items in a thread while the earlier ones are being used."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import TypeVar

Item = TypeVar("Item")

POLL = 0.1
PATIENCE = 1.0
"""Seconds to wait for a thread that is no longer wanted. A stalled source may never wake it."""


class _Ended(Exception):
    pass


def ahead(items: Iterable[Item], most: int, stop: Event | None = None) -> Iterator[Item]:
    """The same items and the same error, made up to `most` items early, until `stop` is set."""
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

    thread = Thread(target=make, daemon=True)
    thread.start()
    try:
        while not (stop and stop.is_set()):
            try:
                made = queue.get(timeout=POLL)
            except Empty:
                continue
            if isinstance(made, _Ended):
                return
            if isinstance(made, Exception):
                raise made
            yield made
    finally:
        unwanted.set()
        with suppress(Empty):
            queue.get_nowait()
        thread.join(PATIENCE)
