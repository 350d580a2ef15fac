"""Keeping what users changed in data directories, when a corpus is prepared again.

`prep` keeps a copy of what it wrote. Where a directory differs from that copy, the user changed it;
where the new tables differ, the corpus or the options did. Both are merged row by row.
"""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import copy_file, read_lines, write_lines
from lrkit.core.log import log
from lrkit.data.directory import TABLES, read_data_dir, speaker_table
from lrkit.data.tables import read_table, write_table

AS_PREPARED = ".prepared"
MERGED = (*TABLES, "words.ctm")
BY_RECORDING = "video.scp", "wav.scp"
SPLIT = "split"
"""Merged like a table: where each utterance is."""

type Tables = Mapping[str, dict[str, str]]


class Conflict(LrkitError):
    def __init__(self, cause: str):
        super().__init__(
            f"{cause}. Nothing was changed. Mend that, or write to another folder; --overwrite "
            "(in a recipe, with --stop-stage 1) discards all corrections and added word times"
        )


def same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def keep_file(name: str, out: Path, new: Path, before: Path) -> None:
    """Put `out`/`name` in `new` if it is not as it was `before`."""
    if (out / name).is_file() and not same(out / name, before / name):
        copy_file(out / name, new / name)


def keep_tables(
    out: Path, new: Path, before: Path, splits: Sequence[str], sizes: Mapping[str, int]
) -> None:
    """Carry the changes from `before` to `out` over to `new`. A missing table is no change.

    `sizes` are the numbers of utterances that `prep` last wrote.
    """
    names = [f"{split}/{table}" for split in splits for table in MERGED]
    if all(same(out / name, before / name) for name in names if (out / name).exists()):
        return
    if all(same(new / n, before / n) for n in names if (new / n).exists() or (before / n).exists()):
        for name in (*names, *(f"{split}/spk2utt" for split in splits)):
            keep_file(name, out, new, before)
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
