"""The last step of every corpus: writing its splits, and what was left out of them."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_json, write_json
from lrkit.core.fingerprint import Stamp, long_fingerprint
from lrkit.core.log import log
from lrkit.core.outputs import UNFINISHED, replacing_files
from lrkit.corpora.corrections import AS_PREPARED, MERGED, Conflict, keep_file, keep_tables, same
from lrkit.data.carried import CARRIED
from lrkit.data.directory import FACE_POSITION, Utterance, write_data_dir
from lrkit.data.splits import shared_footage
from lrkit.data.tables import write_table

RECORD, STAMP = "prep.json", ".stamp"
NEXT = ".next"
"""All that is about to be put in place, from which an interrupted run is completed."""
WRITTEN = (*MERGED, "spk2utt", FACE_POSITION)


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
        if (out / name).exists() and not same(out / name, new / name):
            raise Conflict(
                f"{out / name} is not known to be as `lrkit prep` wrote it; move it away"
            )
    if own:
        keep_tables(out, new, before, splits, {s: n for s, n in sizes.items() if s in own})
    for name in files:
        if not same(new / name, before / name) and not same(out / name, new / name):
            if (out / name).exists() and not same(out / name, before / name):
                raise Conflict(f"{out / name} was edited, and is now due to change; move it away")
        else:
            keep_file(name, out, new, before)
    for split in own:
        keep_file(f"{split}/{FACE_POSITION}", out, new, before)


def _put_in_place(new: Path, out: Path, overwrite: bool) -> None:
    owned = []
    for split in read_json(new / RECORD)["splits"].split():
        owned += [f"{folder}/{split}/{name}" for folder in (".", AS_PREPARED) for name in WRITTEN]
        if not same(new / split / "utt2spk", out / split / "utt2spk"):
            from_extract = () if (out / split / "feats.scp").exists() else ("utt2num_frames",)
            stale = set(CARRIED if overwrite else from_extract)
            owned += [f"{split}/{name}" for name in stale]
            if left := [name for name in CARRIED.keys() - stale if (out / split / name).exists()]:
                log.warning("%s has other utterances now; update its %s", out / split, some(left))
    with replacing_files(out, "prep", overwrite=True, owned=owned) as staged:
        shutil.copytree(new, staged, dirs_exist_ok=True)
