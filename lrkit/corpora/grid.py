"""GRID (Cooke, Barker, Cunningham and Shao, 2006): its talkers and test protocols."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, read_lines
from lrkit.core.fingerprint import file_digest
from lrkit.core.log import log, stage_log
from lrkit.corpora.grid_files import STEM, TALKER_FOLDER, read_corpus, speaker_of
from lrkit.corpora.layout import require_outside
from lrkit.corpora.splits import write_splits
from lrkit.data.directory import Utterance
from lrkit.data.splits import hold_out

Protocol = Literal["overlapped", "unseen"]

TALKERS = tuple(number for number in range(1, 35) if number != 21)  # 21 has no video
UNSEEN_TALKERS = (1, 2, 20, 22)
OVERLAPPED_TEST_FRACTION = 0.255


def parse_talkers(text: str) -> list[int]:
    """
    >>> parse_talkers("1, s2 20-22")
    [1, 2, 20, 22]
    """
    if text.strip().lower() == "all":
        return list(TALKERS)
    talkers: set[int] = set()
    for part in text.lower().replace(",", " ").split() or [""]:
        match = re.fullmatch(r"s?(\d{1,2})(?:-s?(\d{1,2}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not (chosen := set(span) & set(TALKERS)):
            raise UsageError(f"'{part}' is no GRID talker with video: they are 1-20 and 22-34")
        talkers |= chosen
    return sorted(talkers)


def prepare(
    source: Path,
    out: Path,
    *,
    protocol: Protocol = "overlapped",
    talkers: Collection[int] | None = None,
    test_list: Path | None = None,
    dev_fraction: float = 0.05,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write `out`/train, dev and test. Without `talkers`, take all that `source` has."""
    if not source.is_dir():
        raise LrkitError(f"{source}: no such folder; `lrkit download grid` (stage 0) fetches GRID")
    require_outside(out, source)
    if test_list and protocol == "unseen":
        raise UsageError(
            "the unseen protocol has its own test set; drop --test-list (in a recipe: '')"
        )
    with locked(out), stage_log(out / "log" / "prep.log"):
        utterances, rejected = read_corpus(source.resolve(), talkers)
        if test_list:
            tested = _read_test_list(test_list, utterances)
        elif protocol == "unseen":
            tested = _unseen_test_set(source, utterances)
        else:
            tested = {u.id for u in hold_out(utterances, OVERLAPPED_TEST_FRACTION, "test")[1]}
        train, dev = hold_out([u for u in utterances if u.id not in tested], dev_fraction, seed)
        settings = {
            "corpus": "grid",
            "source": str(source.resolve()),
            "protocol": protocol,
            "test_list_sha256": file_digest(test_list) if test_list else None,
            "dev_fraction": dev_fraction,
            "seed": seed,
        }
        splits = {"train": train, "dev": dev, "test": [u for u in utterances if u.id in tested]}
        write_splits(out, splits, settings=settings, rejected=rejected, overwrite=overwrite)


def _unseen_test_set(source: Path, utterances: list[Utterance]) -> set[str]:
    present, wanted = {u.speaker for u in utterances}, set(map(speaker_of, UNSEEN_TALKERS))
    if not present & wanted or not present - wanted:
        raise LrkitError(
            f"{source}: the unseen protocol tests on talkers 1, 2, 20 and 22 and trains on the "
            f"others, but the talkers are {some(sorted(present), 6)}"
        )
    if absent := sorted(wanted - present):
        log.warning("the unseen test set is incomplete without %s", some(absent))
    return {u.id for u in utterances if u.speaker in wanted}


def _read_test_list(path: Path, utterances: list[Utterance]) -> set[str]:
    """Lines are such as `s1/bbaf2n`, `s1/video/bbaf2n.mpg`, `s01-bbaf2n` or `bbaf2n`."""
    by_stem = defaultdict(list)
    for utterance in utterances:
        by_stem[utterance.id.partition("-")[2]].append(utterance.id)
    present = {utterance.speaker for utterance in utterances}
    tested, missing, of_others = set(), [], 0
    for number, line in read_lines(path):
        if line.startswith("#"):
            continue
        parts = re.findall(r"[a-z0-9]+", line.lower())
        stems = [part for part in parts if STEM.fullmatch(part)]
        if len(stems) != 1:
            raise LrkitError(f"{path}:{number}: expected one clip such as s1/bbaf2n, not '{line}'")
        named = [speaker_of(int(m[1])) for part in parts if (m := TALKER_FOLDER.fullmatch(part))]
        if named and named[-1] not in present:
            of_others += 1
        elif found := [n for n in by_stem[stems[0]] if not named or n.startswith(named[-1])]:
            tested.update(found)
        else:
            missing.append(line)
    if missing:
        raise LrkitError(
            f"{path}: no video for {some(missing)}; the test set would be smaller than the list"
        )
    if not (tested or of_others):
        raise LrkitError(f"{path}: expected clips such as s1/bbaf2n, found an empty list")
    if of_others:
        log.warning("%s: %d clips are of talkers that are not being prepared", path, of_others)
    return tested
