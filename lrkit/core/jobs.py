"""Running one function over shards of work on several cores."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context, parent_process
from typing import TypeVar

from lrkit.core.errors import LrkitError

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def run_jobs(
    work: Callable[[Item], Result], shards: Sequence[Item], jobs: int | None = None
) -> Iterator[Result]:
    """Yield `work(shard)` for every shard, in the order in which they finish."""
    jobs = min(jobs or available_cores(), len(shards))
    if jobs <= 1:
        yield from map(work, shards)
        return
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), initializer=_follow_parent)
    try:
        for future in as_completed([pool.submit(work, shard) for shard in shards]):
            yield future.result()
    except BrokenProcessPool:
        raise LrkitError("a worker process died; if memory ran out, use fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Make a worker stop at once on Ctrl-C, and when its parent is killed."""

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()
