"""The last step of every corpus: writing its splits, and keeping what users corrected in them.

`prep` keeps a copy of what it wrote. Where a directory differs from that copy, the user changed it;
where the new tables differ, the corpus or the options did. Both are merged row by row.
"""

import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import copy_file, read_json, read_lines, write_json, write_lines
from lrkit.core.fingerprint import Stamp, long_fingerprint
from lrkit.core.log import log
from lrkit.core.outputs import UNFINISHED, replacing_files
from lrkit.data.directory import (
    CARRIED,
    FACE_POSITION,
    TABLES,
    Utterance,
    read_data_dir,
    speaker_table,
    write_data_dir,
)
from lrkit.data.splits import shared_footage
from lrkit.data.tables import read_table, write_table

AS_PREPARED = ".prepared"
MERGED = (*TABLES, "words.ctm")
BY_RECORDING = "video.scp", "wav.scp"
SPLIT = "split"
"""Merged like a table: where each utterance is."""

type Tables = Mapping[str, dict[str, str]]
RECORD, STAMP = "prep.json", ".stamp"
NEXT = ".next"
"""All that is about to be put in place, from which an interrupted run is completed."""
WRITTEN = (*MERGED, "spk2utt", FACE_POSITION)


class Conflict(LrkitError):
    def __init__(self, cause: str):
        super().__init__(
            f"{cause}. Nothing was changed. Mend that, or write to another folder; --overwrite "
            "(in a recipe, with --stop-stage 1) discards all corrections and added word times"
        )


def write_splits(
    out: Path,
    splits: Mapping[str, Sequence[Utterance]],
    *,
    settings: Mapping[str, object],
    rejected: Mapping[str, str],
    face: Mapping[str, object] | None = None,
    files: Mapping[str, Callable[[Path], None]] = {},
    overwrite: bool = False,
    before_writing: Callable[[], None] = lambda: None,
) -> None:
    """Write `out/<split>`, `out/rejected`, `out/prep.json` and any other `files`, unless current.

    What users changed in them is kept, unless `overwrite` is set.
    """
    if empty := [name for name, utterances in splits.items() if not utterances]:
        raise LrkitError(f"{out}: the corpus and options leave nothing for {some(empty)}")
    for used, held in combinations(("train", "dev", "test"), 2):
        if leaked := shared_footage(splits[used], splits[held], follow_links=False):
            raise LrkitError(f"{out}: {used} and {held} would share {some(leaked)}")
    sizes = {name: len(utterances) for name, utterances in splits.items()}
    summary = ", ".join(f"{name} {size}" for name, size in sizes.items())
    inputs, new = long_fingerprint(splits, settings, rejected, face), out / NEXT
    if (new / STAMP).exists() and _is_half_written(out):
        _put_in_place(new, out, overwrite=False)
    shutil.rmtree(new, ignore_errors=True)
    copy, placed, possible = out / AS_PREPARED, out / "train" / FACE_POSITION, [inputs]
    if face and placed.exists() and not copy.exists():  # 0.4.0 may have measured it otherwise
        possible.append(long_fingerprint(splits, settings, rejected, read_json(placed)))
    stamps = (Stamp(out / STAMP, made_from, [out / RECORD]) for made_from in possible)
    current = not overwrite and any(stamp.is_current() for stamp in stamps)
    if current and copy.exists() and all((out / name).exists() for name in _names(copy)):
        before_writing()
        log.info("%s is up to date: %s", out, summary)
        return
    try:
        for name, utterances in splits.items():
            write_data_dir(new / name, utterances)
            if face:
                write_json(new / name / FACE_POSITION, face)
        for name, write in files.items():
            write(new / name)
        shutil.copytree(new, new / AS_PREPARED, ignore=lambda *_: [AS_PREPARED])
        write_table(new / "rejected", rejected)
        described = {"splits": " ".join(splits), "utterances": sizes, "rejected": len(rejected)}
        write_json(new / RECORD, {**settings, **described})
        if not overwrite:
            _keep_changes(out, new, new / AS_PREPARED if current else copy, list(splits), [*files])
        before_writing()
        Stamp(new / STAMP, inputs, [new / RECORD]).record()
        _put_in_place(new, out, overwrite)
    finally:
        if not ((new / STAMP).exists() and _is_half_written(out)):
            shutil.rmtree(new, ignore_errors=True)
    if current:
        log.info("%s is up to date: %s", out, summary)
        return
    log.info("%s: %s, rejected %d", out, summary, len(rejected))
    if rejected:
        log.warning("the reasons for the rejections are in %s", out / "rejected")


def _names(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()]


def _is_half_written(out: Path) -> bool:
    return any(any(out.glob(f"{below}{UNFINISHED}")) for below in ("", "*/", f"{AS_PREPARED}/*/"))


def _keep_changes(out: Path, new: Path, before: Path, splits: list[str], files: list[str]) -> None:
    """Change `new` as users changed `out`. `before` is what was written there, if that is known."""
    record = read_json(out / RECORD) if (out / RECORD).exists() else None
    sizes = record.get("utterances") if isinstance(record, dict) else None
    sizes = sizes if isinstance(sizes, dict) else {}
    own = [split for split in splits if split in sizes or (before / split).exists()]
    others = [f"{split}/{name}" for split in splits if split not in own for name in WRITTEN]
    others += [name for name in files if not (before / name).exists()]
    for name in others + ([] if sizes else ["rejected", RECORD]):
        if (out / name).exists() and not _same(out / name, new / name):
            raise Conflict(
                f"{out / name} is not known to be as `lrkit prep` wrote it; move it away"
            )
    if own:
        _keep_tables(out, new, before, splits, {s: n for s, n in sizes.items() if s in own})
    for name in files:
        if not _same(new / name, before / name) and not _same(out / name, new / name):
            if (out / name).exists() and not _same(out / name, before / name):
                raise Conflict(f"{out / name} was edited, and is now due to change; move it away")
        else:
            _keep_file(name, out, new, before)
    for split in own:
        _keep_file(f"{split}/{FACE_POSITION}", out, new, before)


def _put_in_place(new: Path, out: Path, overwrite: bool) -> None:
    owned = []
    for split in read_json(new / RECORD)["splits"].split():
        owned += [f"{folder}/{split}/{name}" for folder in (".", AS_PREPARED) for name in WRITTEN]
        if not _same(new / split / "utt2spk", out / split / "utt2spk"):
            from_extract = () if (out / split / "feats.scp").exists() else ("utt2num_frames",)
            stale = set(CARRIED if overwrite else from_extract)
            owned += [f"{split}/{name}" for name in stale]
            if left := [name for name in CARRIED.keys() - stale if (out / split / name).exists()]:
                log.warning("%s has other utterances now; update its %s", out / split, some(left))
    with replacing_files(out, "prep", overwrite=True, owned=owned) as staged:
        shutil.copytree(new, staged, dirs_exist_ok=True)


def _same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _keep_file(name: str, out: Path, new: Path, before: Path) -> None:
    """Put `out`/`name` in `new` if it is not as it was `before`."""
    if (out / name).is_file() and not _same(out / name, before / name):
        copy_file(out / name, new / name)


def _keep_tables(
    out: Path, new: Path, before: Path, splits: Sequence[str], sizes: Mapping[str, int]
) -> None:
    """Carry the changes from `before` to `out` over to `new`. A missing table is no change.

    `sizes` are the numbers of utterances that `prep` last wrote.
    """
    names = [f"{split}/{table}" for split in splits for table in MERGED]
    if all(_same(out / name, before / name) for name in names if (out / name).exists()):
        return
    if all(
        _same(new / n, before / n) for n in names if (new / n).exists() or (before / n).exists()
    ):
        for name in (*names, *(f"{split}/spk2utt" for split in splits)):
            _keep_file(name, out, new, before)
        return
    mine, fresh = _read(splits, out, before), _read(splits, new)
    old = _read(splits, before) if before.exists() else _assumed(out, mine, sizes)
    merged = {table: dict(_merge(out, table, old, mine, fresh)) for table in (SPLIT, *MERGED)}
    placed = {row for split in splits for row in _write(new / split, merged)}
    for table in MERGED:
        for key, value in mine[table].items():
            if (table, key) not in placed and value != old[table].get(key):
                raise Conflict(
                    f"{_place(out, mine, table, key)} has a line for {key} that may be yours, "
                    "and the clip is no longer in the corpus; delete that line"
                )
    for split in splits:
        try:
            utterances = read_data_dir(new / split)
        except LrkitError as error:
            raise Conflict(str(error).replace(str(new), str(out))) from None
        write_table(new / split / "spk2utt", speaker_table(utterances))
    if kept := [table for table in MERGED if merged[table] != fresh[table]]:
        log.info("%s: keeping the changes that were made in %s", out, ", ".join(kept))


def _assumed(out: Path, mine: Tables, sizes: Mapping[str, int]) -> Tables:
    """lrkit 0.4.0 kept no copy, so any row may be a correction, except a path to no file."""
    for split, size in sizes.items():
        found = sum(place == split for place in mine[SPLIT].values())
        if found not in (0, size):
            raise Conflict(f"{out / split} was changed from {size} utterances to {found}")
    moved = {
        table: {key: path for key, path in mine[table].items() if not os.path.exists(path)}  # noqa: PTH110
        for table in BY_RECORDING
    }
    return defaultdict(dict, moved | {SPLIT: mine[SPLIT]})


def _read(splits: Sequence[str], *folders: Path) -> Tables:
    """The rows of all splits together, each table from the first folder that has it."""
    tables = defaultdict[str, dict[str, str]](dict)
    for split in splits:
        for table in MERGED:
            paths = filter(Path.exists, (folder / split / table for folder in folders))
            if not (path := next(paths, None)):
                continue
            rows = _read_word_rows(path) if table == "words.ctm" else read_table(path)
            places = dict.fromkeys(rows, split) if table == "utt2spk" else {}
            for name, more in (table, rows), (SPLIT, places):
                for key, value in more.items():
                    if tables[name].setdefault(key, value) != value:
                        raise Conflict(f"{path} has {key}, and so has another split")
    return tables


def _read_word_rows(path: Path) -> dict[str, str]:
    """As they are written, with any confidences."""
    lines = defaultdict(list)
    for _, line in read_lines(path):
        if not line.startswith(";;"):
            lines[line.split(maxsplit=1)[0]].append(line)
    return {key: "\n".join(own) for key, own in lines.items()}


def _merge(
    out: Path, table: str, old: Tables, mine: Tables, fresh: Tables
) -> Iterator[tuple[str, str]]:
    for key in sorted(mine[table].keys() | fresh[table].keys()):
        was, own, now = (tables[table].get(key) for tables in (old, mine, fresh))
        if own is not None and now is not None and len({was, own, now}) == 3:
            raise Conflict(
                f"{_place(out, mine, table, key)} has '{own[:200]}' for {key}, which may be your "
                f"correction, and the corpus now gives '{now[:200]}'; make them agree"
            )
        if (value := now if own == was else own) is not None:
            yield key, value


def _place(out: Path, mine: Tables, table: str, key: str) -> Path:
    return out / mine[SPLIT].get(key, "*") / ("utt2spk" if table == SPLIT else table)


def _write(directory: Path, merged: Tables) -> Iterator[tuple[str, str]]:
    """Yields each table and key that it writes."""
    ids = sorted(key for key, split in merged[SPLIT].items() if split == directory.name)
    recordings = {(merged["segments"].get(key) or key).split()[0] for key in ids}
    for table in MERGED:
        keys = recordings if table in BY_RECORDING else ids
        rows = {key: merged[table][key] for key in keys if key in merged[table]}
        if not rows and table != "utt2spk":
            (directory / table).unlink(missing_ok=True)
        elif table == "words.ctm":
            write_lines(directory / table, rows.values())
        else:
            write_table(directory / table, rows)
        yield from ((table, key) for key in rows)
