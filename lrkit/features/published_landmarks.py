"""Landmarks as Auto-AVSR publishes them and AV-HuBERT's scripts write them.

A tree of .pkl files mirrors the corpus. Each is a list with a (68, 2) array, or None, for every
stored frame. The pickles are parsed as data: nothing that they name is imported or called.
"""

import io
import os
import pickle
import pickletools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.pickles import DataUnpickler, Inert
from lrkit.media.container import open_media, read_packets, require_file, video_stream
from lrkit.media.faces import eye_line
from lrkit.media.tracking import Track
from lrkit.media.video import FRAME_RATE, Video

MAX_BYTES = 64_000_000
"""Over half an hour of landmarks in double precision."""
ARRAY_PARTS = re.compile(
    r"numpy\.(ndarray|dtype|_?core\.(multiarray\._reconstruct|numeric\._frombuffer))|_codecs\.encode"
)
UNNEEDED_OPCODES = re.compile("DICT|SET|ADDITEMS|EXT[124]|PERSID")


@dataclass(frozen=True)
class LandmarkTree:
    root: Path
    depth: int
    """How many parts at the end of a video's path name its file.

    It is the same for all, since LRS2's `main` and `pretrain` have different clips of one name.
    """

    def file(self, video: str) -> str:
        return (
            f"{self.root}/{'/'.join(video.split('/')[-self.depth :])}".rpartition(".")[0] + ".pkl"
        )

    @classmethod
    def matching(cls, root: Path, videos: Iterable[str]) -> Self:
        if not root.is_dir():
            raise LrkitError(f"{root}: no such folder of landmarks")
        paths = list(dict.fromkeys(videos))
        tops = {name.removesuffix(".pkl") for name in os.listdir(root)}  # noqa: PTH208
        for video in paths:
            parts = video.rpartition(".")[0].split("/")
            for index, part in enumerate(parts):
                if (
                    part in tops
                    and Path((tree := cls(root, len(parts) - index)).file(video)).exists()
                ):
                    tree._require_distinct(paths)
                    return tree
        example = f", such as {cls(root, 3).file(paths[0])} for {paths[0]}" if paths else ""
        raise LrkitError(
            f"{root}: no landmarks for any of the {len(paths)} videos. Expected .pkl files named "
            f"as the ends of their paths{example}"
        )

    def _require_distinct(self, videos: Iterable[str]) -> None:
        owners = dict[str, str]()
        for video in videos:
            file = self.file(video)
            if (other := owners.setdefault(file, video)) != video and Path(file).exists():
                raise LrkitError(
                    f"{file} would serve both {other} and {video}; name a folder that mirrors "
                    "the whole corpus"
                )


def read_published_track(path: Path, video: Video) -> Track:
    """Frames without landmarks are interpolated within the whole file, and held at its ends."""
    entries, times = _load(path), _stored_times(video)
    if len(entries) != len(times):
        raise MediaError(f"{path}: has {len(entries)} frames, and its video {len(times)}")
    found = np.flatnonzero([entry is not None for entry in entries])
    try:
        points = np.array([_points(entries[frame]) for frame in found]).reshape(-1, 68)
    except AttributeError, IndexError, TypeError, ValueError:
        raise MediaError(f"{path}: expected a (68, 2) array or None for each frame") from None
    frames = sum(1 for _ in video)
    usable = (abs(points) < 3 * max(video.size)).all(1)
    usable[usable] = abs(eye_line(points[usable])) >= 1
    if not usable.any():
        raise MediaError(f"{path}: no frame has the landmarks of a face in this video")
    found, points = found[usable], points[usable]
    ticks = video.start + np.arange(frames) / FRAME_RATE
    shown = np.searchsorted((times[1:] + times[:-1]) / 2, ticks + 1e-6)
    landmarks = np.column_stack([np.interp(shown, found, z) for z in points.T])
    missing = int(np.isin(shown, found, invert=True).sum())
    return Track(np.arange(frames), landmarks.astype(np.complex64), frames, missing, 0)


def _stored_times(video: Video) -> np.ndarray:
    """Of all frames in the file, from the first. A segment thus needs no decoding of the rest."""
    with open_media(video.path) as container:
        stream = video_stream(container)
        times = sorted(
            float((packet.dts or 0 if packet.pts is None else packet.pts) * packet.time_base)
            for packet in read_packets(container)
            if packet.stream is stream and packet.size and packet.time_base
            if not packet.is_discard
        )
    return np.array(times) - (times[0] if times else 0)


def _stand_in(name: str) -> type[Inert]:
    if not ARRAY_PARTS.fullmatch(name):
        raise pickle.UnpicklingError(f"it names {name[:100]!r}, which is refused")
    return Inert


def _load(path: Path) -> list:
    require_file(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise pickle.UnpicklingError(f"it is over {MAX_BYTES // 10**6} MB")
        # A few bytes could otherwise make the unpickler take gigabytes, or hash without end.
        for opcode, argument, _ in pickletools.genops(content):
            sized = opcode.name in ("PUT", "LONG_BINPUT", "FRAME")
            if UNNEEDED_OPCODES.search(opcode.name) or (
                sized and int(argument or 0) > len(content)
            ):
                raise pickle.UnpicklingError(f"its {opcode.name} is refused")
        entries = DataUnpickler(io.BytesIO(content), _stand_in).load()
    except (pickle.UnpicklingError, OSError, EOFError, AttributeError, TypeError, ValueError) as e:
        raise MediaError(f"{path}: not a list of landmarks: {e}") from None
    if not isinstance(entries, list):
        raise MediaError(f"{path}: not a list of landmarks")
    return entries


def _points(array: Inert) -> np.ndarray:
    """(68,) complex, from either of the ways in which numpy pickles an array."""
    if array.state is None:
        content, dtype, shape, order = array.arguments
    else:
        _, shape, dtype, by_column, content = array.state
        order = "F" if by_column else "C"
    if isinstance(content, Inert):  # protocol 2 has bytes as text
        content = content.arguments[0]
    kind = dtype.state[1] + dtype.arguments[0]
    if shape != (68, 2) or not re.fullmatch("[<>|][fiu][1248]", kind):
        raise ValueError
    content = content.encode("latin1") if isinstance(content, str) else content
    x, y = np.frombuffer(content, kind).reshape(shape, order=order).astype(float).T
    return x + 1j * y
