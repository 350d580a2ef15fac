"""The videos that are to be mined, with their names and subtitles."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError, MediaError, UsageError, some
from lrkit.core.fingerprint import fingerprint
from lrkit.corpora.folder_table import (
    VIDEO_EXTENSIONS,
    extension,
    folded,
    identical_files,
    list_files,
)
from lrkit.corpora.layout import as_key, contents, names_in, require_outside
from lrkit.media.container import require_file

SUBTITLE_NAME = re.compile(r"(.*?)(?:\.([a-z]{2,3})(?:[-_]\w+)?)?\.(?:srt|vtt)")
LONGEST_NAME = 40


class Source(NamedTuple):
    name: str
    """Its recording and its speaker, in the tables."""
    video: Path
    subtitles: Path | None


def find_sources(
    given: Sequence[Path],
    subtitles: Sequence[Path],
    language: str,
    out: Path,
    named: Mapping[str, str] = {},
) -> tuple[list[Source], dict[Path, str]]:
    """Those that can be tried, and what is wrong with each other video.

    A video keeps what it was `named` before, by its path.
    """
    if subtitles and (len(subtitles) != len(given) or any(map(Path.is_dir, given))):
        raise UsageError(
            "give one --subtitles for each video, in the same order; or none, and put "
            "talk.srt or talk.vtt beside each talk.mp4"
        )
    for path in subtitles:
        require_file(path)
    videos = list(dict.fromkeys(video for path in given for video in _videos(path, out)))
    chosen = {_whole(video): path for video, path in zip(given, subtitles, strict=False)}
    refused = {
        Path(copy): f"{copy}: it is the same as {original}"
        for original, *copies in identical_files(Path(), list(map(str, videos)))
        for copy in copies
    }
    keys = {video: short_name(video) for video in videos if video not in refused}
    uses, sources, listed = Counter(map(folded, keys.values())), [], cache(_subtitles_in)
    for video, key in keys.items():
        name = key if uses[folded(key)] == 1 else f"{key}_{fingerprint(video)[:6]}"
        name = named.get(str(video), name)
        try:
            beside = listed(video.parent).get(folded(video.stem), {})
            sources.append(Source(name, video, chosen.get(video) or _choose(beside, language)))
        except MediaError as error:
            refused[video] = f"{video}: {error}"
    return sorted(sources), refused


def short_name(video: Path) -> str:
    return as_key(video.stem)[:LONGEST_NAME]


def _whole(path: Path) -> Path:
    """A link keeps its own name, and the subtitles beside it."""
    return path.parent.resolve() / path.name


def _videos(path: Path, out: Path) -> list[Path]:
    if not path.is_dir():
        if not path.exists():
            raise LrkitError(f"{path}: no such video or folder")
        if not path.is_file() or any(character in str(path.resolve()) for character in "\r\n"):
            raise LrkitError(f"{path}: expected a file, with no line break in its name")
        return [_whole(path)]
    require_outside(out, path)
    names = [name for name in list_files(path) if extension(name) in VIDEO_EXTENSIONS]
    if not names:
        raise LrkitError(f"{path}: expected videos; found {contents(path)}")
    return [video for name in sorted(names) for video in _videos(path / name, out)]


def _subtitles_in(folder: Path) -> dict[str, dict[Path, str | None]]:
    """For each name that a video could have: its subtitles, and the language that they name."""
    found: dict[str, dict[Path, str | None]] = {}
    for name in names_in(folder):
        if match := SUBTITLE_NAME.fullmatch(folded(name)):
            # The last part may be the video's own: talk.new.srt, or talk.mp4.srt.
            whole = folded(name).rpartition(".")[0]
            stem, _, ending = whole.rpartition(".")
            found.setdefault(match[1], {})[folder / name] = match[2]
            for plain in [whole] + [stem] * (ending in VIDEO_EXTENSIONS):
                found.setdefault(plain, {})[folder / name] = None
    return found


def _choose(beside: dict[Path, str | None], language: str) -> Path | None:
    for wanted in language, None:
        if fitting := [path for path, named in beside.items() if named == wanted]:
            if len({folded(path.stem) for path in fitting}) > 1:
                names = some([path.name for path in fitting])
                raise MediaError(f"its subtitles could be {names}; keep one, or give --subtitles")
            return fitting[0]
    if beside:
        raise MediaError(
            f"its subtitles, {some([path.name for path in beside])}, are not marked "
            f"'{language}'; give their --language, or name them with --subtitles"
        )
    return None
