"""Choosing dev and test videos among a user's own."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_lines
from lrkit.core.fingerprint import fingerprint
from lrkit.corpora.folder_files import VideoNames, folded, is_one_take, stem
from lrkit.data.splits import held_count

HELD_SHARE, MOST_HELD = 0.1, 2000


def read_held_list(
    path: Path, split: str, assigned: Mapping[str, str], names: VideoNames, place: object
) -> dict[str, str]:
    """The videos of `place` that a list names, each with `split`."""
    listed = {}
    for number, line in read_lines(path):
        if not (videos := names.find(line) or names.find(line.strip("\"',;"))):
            if line.startswith("#"):
                continue
            raise LrkitError(f"{path}:{number}: {place} has no video '{line}'")
        if not is_one_take(videos):
            raise LrkitError(f"{path}:{number}: '{line}' could be {some(videos)}; add its folder")
        if split == "test" and assigned.get(videos[0]) == "dev":
            raise LrkitError(f"{path}:{number}: {videos[0]} is in the dev set too")
        listed[min(videos)] = split
    if not listed:
        raise LrkitError(f"{path}: expected one clip on each line, found an empty list")
    return listed


def split_videos(videos: Iterable[str], held: Mapping[str, str]) -> dict[str, list[str]]:
    """A set that the user did not choose is a tenth of the videos that are left."""
    splits: dict[str, list[str]] = {"train": [], "dev": [], "test": []}
    for video in sorted(videos):
        splits[held.get(video, "train")].append(video)
    rest = _shuffled(splits["train"])
    count = held_count(len(rest), HELD_SHARE, MOST_HELD)
    # From opposite ends, so that new videos move none from dev to test.
    if not splits["test"]:
        splits["test"], rest = rest[:count], rest[count:]
    if not splits["dev"]:
        splits["dev"], rest = rest[-count:], rest[:-count]
    return splits | {"train": rest}


def _shuffled(videos: Sequence[str]) -> list[str]:
    """By a hash of the file's name, so that sorting files into folders keeps their split.

    A repeated name is hashed with its folders: every speaker's `stop.mp4` must not be held out.
    """
    names = {video: folded(posixpath.basename(stem(video))) for video in videos}
    uses = Counter(names.values())
    return sorted(videos, key=lambda v: fingerprint(names[v] if uses[names[v]] == 1 else v))
