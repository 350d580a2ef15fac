"""Decoding in shards, each of which is kept as it ends, so that a rerun does only the rest."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lrkit.core.cluster import Cluster
from lrkit.core.errors import LrkitError
from lrkit.core.files import read_json, write_json
from lrkit.core.jobs import Jobs, run_jobs, shards_of
from lrkit.core.log import log
from lrkit.data.directory import Utterance
from lrkit.experiment.device import choose_device
from lrkit.scoring.files import HYPOTHESES

Shard = Sequence[Utterance]
Tables = dict[str, dict[str, str] | list[str]]
"""By file name, a Kaldi table or plain lines."""
Reader = Callable[[Sequence[Shard]], Iterator[Tables]]
"""Gives the tables of each shard. It loads what it needs once, in any process."""
LEAST_SHARD = 128


def jobs_on(device: str, jobs: Jobs) -> Jobs:
    """Processes on this machine would only crowd one GPU."""
    return jobs if isinstance(jobs, Cluster) or choose_device(device).type == "cpu" else 1


def read_in_shards(read: Reader, utterances: Shard, store: Path, jobs: Jobs, logs: Path) -> Tables:
    """By default in this process, whose threads use all cores."""
    shards = {store / f"{n}.json": s for n, s in enumerate(shards_of(utterances, LEAST_SHARD))}
    missing = [(path, shard) for path, shard in shards.items() if not _is_done(path, shard)]
    if len(missing) < len(shards):
        log.info("%d of %d shards are done already", len(shards) - len(missing), len(shards))
    count = min(jobs.count if isinstance(jobs, Cluster) else jobs or 1, len(missing))
    groups = [dict(missing[first::count]) for first in range(count)]
    list(run_jobs(partial(_read_and_keep, read), groups, jobs, logs))
    tables: dict[str, Any] = {}
    for path in shards:
        for name, part in read_json(path).items():
            if isinstance(part, dict):
                tables.setdefault(name, {}).update(part)
            else:
                tables.setdefault(name, []).extend(part)
    return tables


def _is_done(path: Path, shard: Shard) -> bool:
    try:
        return read_json(path)[HYPOTHESES].keys() == {utterance.id for utterance in shard}
    except LrkitError, LookupError, TypeError:
        return False


def _read_and_keep(read: Reader, shards: dict[Path, Shard]) -> None:
    for path, tables in zip(shards, read(list(shards.values())), strict=True):
        write_json(path, tables)
