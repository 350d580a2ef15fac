"""Repairing, cutting and joining data directories."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import copy_file, locked, read_json, read_text, write_text
from lrkit.core.log import log
from lrkit.core.outputs import UNFINISHED, replacing_files
from lrkit.data.directory import (
    FACE_POSITION,
    FRAME_SHIFT,
    Utterance,
    read_complete_utterances,
    read_data_dir,
    write_data_dir,
)
from lrkit.data.splits import by_id
from lrkit.data.tables import read_rows, write_table
from lrkit.data.validate import KEYED_FILES


def fix(directory: Path) -> None:
    """Rewrite the tables in order and without incomplete utterances, keeping the old ones."""
    under_way = directory / ".backup" / "under_way"
    if under_way.exists():
        with locked(directory):
            if (directory / UNFINISHED).exists():
                _copy_tables(under_way.with_name(read_text(under_way)), directory)
                (directory / UNFINISHED).unlink()
            under_way.unlink()
    utterances, dropped = read_complete_utterances(directory)
    if any(utterance.matrix for utterance in utterances):
        dropped |= {u.id: "is missing from feats.scp" for u in utterances if not u.matrix}
        utterances = [utterance for utterance in utterances if utterance.matrix]
    if not utterances:
        raise LrkitError(f"{directory}: no utterance is complete, so nothing was changed")
    with locked(directory):
        backups = (under_way.with_name(str(number)) for number in itertools.count(1))
        backup = next(path for path in backups if not path.exists())
        _copy_tables(directory, backup)
        write_table(backup / "dropped", dropped)
        write_text(under_way, backup.name)
        write_data_dir(directory, utterances)
        under_way.unlink()
    log.info("%s: kept %d, dropped %d; the old tables and the reasons are in %s",
             directory, len(utterances), len(dropped), backup)  # fmt: skip


def _copy_tables(source: Path, target: Path) -> None:
    for name in (*KEYED_FILES, "words.ctm"):
        if (source / name).exists():
            copy_file(source / name, target / name)


def subset(
    source: Path,
    target: Path,
    *,
    utterance_list: Path | None = None,
    speakers: Sequence[str] = (),
    count: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Copy the utterances that meet every given condition; `count` picks at random."""
    if not utterance_list and not speakers and count is None:
        raise UsageError("say what to keep: --utt-list, --speaker or --count")
    chosen = read_data_dir(source)
    if unknown := sorted(set(speakers) - {u.speaker for u in chosen}):
        raise LrkitError(f"{source} has no speaker {some(unknown)}")
    if utterance_list:
        wanted = {key for _, key, _ in read_rows(utterance_list)}
        if unknown := sorted(wanted - {u.id for u in chosen}):
            raise LrkitError(f"{utterance_list}: not in {source}: {some(unknown)}")
        chosen = [u for u in chosen if u.id in wanted]
    if speakers:
        chosen = [u for u in chosen if u.speaker in speakers]
    if len(chosen) < (count or 1):
        raise LrkitError(f"{source}: only {len(chosen)} utterances meet the conditions")
    _write_derived(target, sorted(chosen, key=by_id(seed))[:count], [source], overwrite)


def combine(target: Path, sources: Sequence[Path], overwrite: bool = False) -> None:
    """Join directories. An id may be in several only if it means the same in each."""
    utterances: dict[str, Utterance] = {}
    recordings: dict[str, tuple[str | None, str | None]] = {}
    for source in sources:
        for utterance in read_data_dir(source):
            files = utterance.video, utterance.audio
            if (
                utterances.setdefault(utterance.id, utterance) != utterance
                or recordings.setdefault(utterance.recording, files) != files
            ):
                raise LrkitError(f"{source}: {utterance.id} differs in an earlier directory")
    joined = list(utterances.values())
    for table, having in (
        ("text", {u.text is None for u in joined}),
        (FACE_POSITION, set(map(_has_fixed_crop, sources))),
        ("feats.scp", {u.matrix is None for u in joined}),
        ("segments", {u.segment is None for u in joined}),
    ):
        if len(having) > 1:
            raise LrkitError(f"{some([str(s) for s in sources])}: only some have a {table} file")
    _write_derived(target, joined, sources, overwrite)


def _has_fixed_crop(directory: Path) -> bool:
    position = read_json(path) if (path := directory / FACE_POSITION).exists() else None
    return isinstance(position, dict) and bool(position.get("fixed", True))


def _write_derived(
    target: Path, utterances: list[Utterance], sources: Sequence[Path], overwrite: bool
) -> None:
    if target.resolve() in {source.resolve() for source in sources}:
        raise UsageError(f"{target} is also a source; write to a new directory")
    names = [FRAME_SHIFT, FACE_POSITION] if _has_fixed_crop(sources[0]) else [FRAME_SHIFT]
    shared = [path for name in names if (path := _the_same(name, sources))]
    if FACE_POSITION not in names and all((source / FACE_POSITION).exists() for source in sources):
        shared.append(sources[0] / FACE_POSITION)  # a usual position scales to any frame size
    owned = *KEYED_FILES, "words.ctm", FACE_POSITION, FRAME_SHIFT

    def from_extract(path: Path) -> bool:
        return path.name == "utt2num_frames"

    with (
        locked(target),
        replacing_files(target, "data", overwrite, owned=owned, vouch=from_extract) as new,
    ):
        for path in shared:
            copy_file(path, new / path.name)
        write_data_dir(new, utterances, sources)
    log.info("%s: %d utterances", target, len(utterances))


def _the_same(name: str, sources: Sequence[Path]) -> Path | None:
    """A file of this name, if all that there are agree."""
    files = {read_text(path): path for source in sources if (path := source / name).exists()}
    if len(files) > 1:
        raise LrkitError(f"{some([str(path) for path in files.values()])} differ")
    return next(iter(files.values()), None)
