"""Splits that are the same on every machine, and the check that they do not overlap."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from lrkit.core.fingerprint import fingerprint
from lrkit.data.directory import Utterance


def shuffled(utterances: Iterable[Utterance], seed: object) -> list[Utterance]:
    """Ordered by a hash of the id, so adding or removing one does not move the others."""
    return sorted(utterances, key=lambda utterance: fingerprint(seed, utterance.id))


def held_count(total: int, share: float, most: int) -> int:
    """At least one, unless `most` is 0."""
    return min(max(round(share * total), 1), most)


def held_names(names: Iterable[str], share: float, most: int = sys.maxsize) -> set[str]:
    """A share of the different names, chosen by their hashes."""
    ordered = sorted(set(names), key=fingerprint)
    return set(ordered[: held_count(len(ordered), share, most)])


def hold_out(
    utterances: Sequence[Utterance], fraction: float, seed: object
) -> tuple[list[Utterance], list[Utterance]]:
    """Return (rest, held), with `fraction` of each speaker's utterances held."""
    by_speaker = defaultdict(list)
    for utterance in shuffled(utterances, seed):
        by_speaker[utterance.speaker].append(utterance)
    rest, held = [], []
    for spoken in by_speaker.values():
        count = held_count(len(spoken), fraction, len(spoken) - 1)
        held += spoken[:count]
        rest += spoken[count:]
    return rest, held


def shared_footage(
    training: Sequence[Utterance], held: Sequence[Utterance], follow_links: bool = True
) -> list[str]:
    """The ids in `held` that show the same stretch of the same file as a training utterance."""
    describe = cache(_real_path_and_links)

    def file(utterance: Utterance) -> str:
        path = utterance.video or utterance.audio or utterance.matrix or ""
        if not follow_links:
            return path
        folder, slash, name = path.rpartition("/")
        real, links = describe(folder + slash or ".")
        return os.path.realpath(path) if name in links else f"{real}/{name}"

    by_file = defaultdict(list)
    for utterance in held:
        by_file[file(utterance)].append(utterance)
    shared = {u.id for seen in training for u in by_file.get(file(seen), ()) if _overlap(seen, u)}
    return sorted(shared)


def _real_path_and_links(folder: str) -> tuple[str, set[str]]:
    """One listing is far quicker than asking for each of a large corpus's files."""
    links = set()
    with suppress(OSError), os.scandir(folder) as entries:
        links = {entry.name for entry in entries if entry.is_symlink()}
    return os.path.realpath(folder), links


def _overlap(first: Utterance, second: Utterance) -> bool:
    one, other = first.segment, second.segment
    return not (one and other) or (one.start < other.end and other.start < one.end)
