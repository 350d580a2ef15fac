"""Splits that are the same on every machine, and the check that they do not overlap."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

from lrkit.core.fingerprint import fingerprint
from lrkit.data.directory import Utterance


def by_id(seed: object) -> Callable[[Utterance], str]:
    """A key to shuffle by, so that adding or removing an utterance does not move the others."""
    return lambda utterance: fingerprint(seed, utterance.id)


def hold_out[T](
    items: Iterable[T], share: float, most: int = sys.maxsize, key: Callable[[T], str] = fingerprint
) -> tuple[list[T], list[T]]:
    """(rest, held), ordered by the hash `key`. At least one is held, unless `most` is 0."""
    ordered = sorted(items, key=key)
    count = min(max(round(share * len(ordered)), 1), most)
    return ordered[count:], ordered[:count]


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
