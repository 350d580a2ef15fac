"""Running one function over shards of work on several cores, or on a cluster."""

import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context, parent_process
from pathlib import Path

from lrkit.core.bulk import collect_seldom
from lrkit.core.errors import LrkitError
from lrkit.core.log import console
from lrkit.core.slurm import Cluster

SHARDS, LARGEST_SHARD = 32, 1000
Jobs = int | Cluster | None
"""So many processes here, Slurm's, or one for each core."""


def available_cores() -> int:
    return os.process_cpu_count() or 1


def chunks[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def even_size(total: int, most: int) -> int:
    """Of the fewest chunks that have at most `most`, so that the last is no stub.

    >>> even_size(61, 60)
    31
    """
    return math.ceil(total / math.ceil(total / most))


def shards_of[Item](items: Sequence[Item], least: int) -> list[Sequence[Item]]:
    """The same for any number of jobs, so that the results are too."""
    return chunks(items, min(max(len(items) // SHARDS, least), LARGEST_SHARD))


def run_jobs[Item, Result](
    work: Callable[[Item], Result],
    shards: Sequence[Item],
    jobs: Jobs = None,
    logs: Path | None = None,
    stop_at_error: bool = False,
) -> Iterator[Result]:
    """Yield `work(shard)` for every shard, in the order in which they finish.

    A cluster needs a folder for `logs` that its machines share. After an error, the shards that
    are running here are finished first, unless told to `stop_at_error`.
    """
    if isinstance(jobs, Cluster):
        assert logs
        yield from jobs.run(work, shards, logs) if shards else ()
        return
    jobs = min(jobs or available_cores(), len(shards))
    if jobs <= 1:
        yield from map(work, shards)
        return
    pool = ProcessPoolExecutor(
        jobs, get_context("spawn"), initializer=become_worker, initargs=(jobs,)
    )
    try:
        for future in as_completed([pool.submit(work, shard) for shard in shards]):
            yield future.result()
    except BrokenProcessPool:
        raise LrkitError("a worker process died; if memory ran out, use fewer --jobs") from None
    except LrkitError:
        if stop_at_error:
            pool.terminate_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def become_worker(jobs: int) -> None:
    """It keeps to its share of the cores, and stops at once on Ctrl-C or with its parent."""

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    # Torch reads this when it is first imported, which is with the first shard.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(available_cores() // jobs, 1)))
    console.quiet = True
    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()
