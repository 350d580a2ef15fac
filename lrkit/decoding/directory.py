"""A decoding's directory: the hypotheses, and the shards that let a rerun resume."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked, read_json, read_lines, write_json, write_lines
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.jobs import Jobs, run_jobs, shards_of
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import (
    UNFINISHED,
    adopt,
    is_recorded,
    replacing,
    replacing_files,
    require_replaceable,
    written_with,
)
from lrkit.core.slurm import Cluster
from lrkit.data.directory import Utterance
from lrkit.data.tables import read_table, write_table
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.store import FeatureSet
from lrkit.scoring.files import (
    CANDIDATES,
    FROM_DATA,
    HYPOTHESES,
    SETTINGS,
    STAMP,
    data_of,
    discard_reports,
    is_of,
    origin,
    reference_tables,
)

Shard = Sequence[Utterance]
Tables = dict[str, dict[str, str] | list[str]]
"""By file name, a Kaldi table or plain lines."""
ShardDecoder = Callable[[Sequence[Shard]], Iterator[Tables]]
"""Gives the tables of each shard. It loads what it needs once, in any process."""
LEAST_SHARD = 128
SHARDS = ".shards"
WORD_TIMES, N_BEST, UNFIT = "ctm", "nbest.jsonl", "unfit"
FILES = *FROM_DATA, SETTINGS, HYPOTHESES, CANDIDATES, WORD_TIMES, N_BEST


def _jobs_on(device: str, jobs: Jobs) -> Jobs:
    """Processes on this machine would only crowd one GPU."""
    from lrkit.experiment.device import choose_device

    return jobs if isinstance(jobs, Cluster) or choose_device(device).type == "cpu" else 1


def _decode_in_shards(
    decode: ShardDecoder, utterances: Shard, store: Path, jobs: Jobs, logs: Path
) -> Tables:
    """By default in this process, whose threads use all cores."""
    shards = {store / f"{n}.json": s for n, s in enumerate(shards_of(utterances, LEAST_SHARD))}
    missing = [(path, shard) for path, shard in shards.items() if not _is_done(path, shard)]
    if len(missing) < len(shards):
        log.info("%d of %d shards are done already", len(shards) - len(missing), len(shards))
    count = min(jobs.count if isinstance(jobs, Cluster) else jobs or 1, len(missing))
    groups = [dict(missing[first::count]) for first in range(count)]
    list(run_jobs(partial(_decode_and_keep, decode), groups, jobs, logs))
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


def _decode_and_keep(decode: ShardDecoder, shards: dict[Path, Shard]) -> None:
    for path, tables in zip(shards, decode(list(shards.values())), strict=True):
        write_json(path, tables)


def place_for(
    model: ModelDir, data: Path, out: Path | None, prefix: str, suffix: str, overwrite: bool
) -> Path:
    """Where results on `data` go: `out`, or in the model under a name that no other data has."""
    real = data.resolve()
    try:
        own: bool | None = model.data_dir(real.name).samefile(real)
    except LrkitError:
        own = None  # the model has no data of this name
    if not out:
        names = [real.name] * (own is not False)
        names += [f"{real.parent.name}_{real.name}", f"{fingerprint(real)[:8]}_{real.name}"]
        places = [model.path / f"{prefix}_{name}{suffix}" for name in names]
        out = places[0] if own else next((p for p in places if is_of(p, data)), places[-1])
    if not (overwrite or is_of(out, data) or (own and not data_of(out))):
        raise UsageError(
            f"{out} holds results on {data_of(out) or 'other data'}, not on {data}; "
            "move it away, or give --overwrite"
        )
    return out


@dataclass(frozen=True)
class Decoding:
    model: ModelDir
    features: FeatureSet
    path: Path
    overwrite: bool

    @classmethod
    @contextmanager
    def open(
        cls, model: ModelDir, features: FeatureSet, out: Path | None, suffix: str, overwrite: bool
    ) -> Iterator[Decoding]:
        if out and any((out / name).exists() for name in ("spk2utt", "video.scp", "wav.scp")):
            raise UsageError(f"{out} is a data directory; choose another --out")
        out = place_for(model, features.directory, out, "decode", suffix, overwrite)
        with locked(out), stage_log(out / "decode.log"):
            yield cls(model, features, out, overwrite)

    def update(
        self,
        make_job: Callable[[], ShardDecoder],
        device: str,
        jobs: Jobs,
        how: Mapping[str, object],
        outputs: Sequence[str],
        language_key: str = "",
        used: Mapping[str, Path | None] = {},
    ) -> Tables:
        """Write the `outputs` of the job, and give all its tables, unless they are current."""
        out, features, rule = self.path, self.features, self.model.config.text
        known = reference_tables(features.utterances, rule)
        paths = {"model": self.model.path, "data": features.directory, **used}
        settings = {**{k: p and str(p) for k, p in paths.items()}, **how}
        settings |= origin(out, features.directory, rule)
        inputs = fingerprint(self.model.fingerprint, features.fingerprint, language_key, how, known)
        written = [out / name for name in (*outputs, *known)]
        stamp = Stamp(out / STAMP, inputs, written)
        if stamp.is_current():
            for path in written:
                adopt(path, "decode")
            may_replace = self.overwrite or not is_recorded(out / SETTINGS)
            with replacing(out / SETTINGS, "decode", may_replace) as temporary:
                write_json(temporary, settings)  # the data may have moved
            (out / UNFINISHED).unlink(missing_ok=True)
            (out / HYPOTHESES).touch()  # `lrkit score` takes the newest
            log.info("%s is up to date", out / HYPOTHESES)
            shutil.rmtree(out / SHARDS, ignore_errors=True)
            return {}
        require_replaceable([out / name for name in FILES], "decode", self.overwrite, _is_earlier)
        decode, jobs = make_job(), _jobs_on(device, jobs)
        found = _decode_in_shards(decode, features.kept, out / SHARDS / inputs, jobs, out / "log")
        tables: Tables = {**known, **{name: found.get(name, []) for name in outputs}}
        with replacing_files(out, "decode", self.overwrite, owned=FILES, vouch=_is_earlier) as new:
            write_json(new / SETTINGS, settings)
            for name, content in tables.items():
                if isinstance(content, list):
                    write_lines(new / name, content)
                else:
                    write_table(new / name, content)
        (out / HYPOTHESES).touch()
        discard_reports(out)
        stamp.record()
        shutil.rmtree(out / SHARDS, ignore_errors=True)
        if features.rejected:
            log.warning("%d unusable clips have no hypothesis", len(features.rejected))
        log.info("wrote %s", out / HYPOTHESES)
        return found


def _is_earlier(path: Path) -> bool:
    """Whether version 0.4.0 wrote it so. Reruns touched the text, so others must confirm it."""
    stamp, times, ranked = (path.with_name(name) for name in (STAMP, WORD_TIMES, CANDIDATES))
    if path.name != HYPOTHESES:
        return written_with(stamp)(path)
    if is_recorded(path) or not stamp.exists() or not (times.exists() or ranked.exists()):
        return False
    spoken: dict[str, str] = {}
    if ranked.exists():
        spoken = {name: row.partition(" ")[0] for name, row in read_table(ranked).items()}
    else:
        for name, *fields in (line.split() for _, line in read_lines(times)):
            spoken[name] = spoken.get(name, "") + "".join(fields[3:4])
    return spoken == {
        name: text.replace(" ", "") for name, text in read_table(path).items() if text
    }
