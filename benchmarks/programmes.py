"""Programmes from GRID clips, with the truth about them, for tests and benchmarks."""

import random
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lrkit.corpora.grid import SLOTS
from lrkit.media.audio import SAMPLES_PER_FRAME, read_audio
from lrkit.media.encode import writing_video
from lrkit.media.video import FRAME_RATE, Video

FRAMES, WIDTH, HEIGHT = 75, 360, 288
SPOKEN = "alone", "beside_silent", "beside_talking"
"""The kinds of scene whose sentence should be kept."""
KINDS = *SPOKEN, "voice_over", "wrong_line", "faceless"


class Scene(NamedTuple):
    kind: str
    clip: Path
    offset: int = 0
    """By how many frames its audio is late."""
    other: Path | None = None
    """The second face, or the one under a voice-over."""
    said: str = ""
    """The subtitle, where that is not the clip's sentence."""


def sentence(clip: Path) -> str:
    """GRID's file names spell them."""
    return " ".join(slot[letter] for slot, letter in zip(SLOTS, clip.stem, strict=True))


def word_times(clip: Path) -> list[tuple[float, float]]:
    """GRID's own, where they lie beside the clip's folder."""
    path = clip.parents[1] / "alignments" / clip.parent.name / f"{clip.stem}.align"
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(int(a) / 25000, int(b) / 25000) for a, b, word in rows if word not in ("sil", "sp")]


def random_scenes(clips: list[Path], others: list[Path], rng: random.Random) -> list[Scene]:
    """Half way through, after a faceless scene, the offset changes."""
    scenes, offsets = [], [rng.randint(-FRAME_RATE, FRAME_RATE) for _ in "12"]
    for number, clip in enumerate(clips):
        kind = rng.choices(KINDS, [5, 2, 2, 4, 3, 1])[0]
        if number in (0, len(clips) // 2, len(clips) - 1):
            kind = "pause"
        other, wrong = rng.sample([other for other in others if other != clip], 2)
        said = sentence(wrong) if kind == "wrong_line" else ""
        scenes.append(Scene(kind, clip, offsets[2 * number > len(clips)], other, said))
    return scenes


def write_programme(path: Path, scenes: list[Scene], seed: int = 0, lag: float = 2.5) -> None:
    """The video, and its subtitles, which are late by about `lag` seconds."""
    rng, cues = random.Random(seed), []
    wide = any(scene.kind.startswith("beside") for scene in scenes)
    audio = np.zeros((len(scenes) * FRAMES + 4 * FRAME_RATE, SAMPLES_PER_FRAME), np.int32)
    for number, scene in enumerate(scenes):
        if scene.kind != "pause":
            first = 2 * FRAME_RATE + number * FRAMES + scene.offset
            audio[first : first + FRAMES] += read_audio(scene.clip, FRAMES).reshape(FRAMES, -1)
            start = 3 * number + 0.7 + lag + rng.uniform(-0.5, 0.5)
            text = (scene.said or sentence(scene.clip)).capitalize()
            cues.append(f"{len(cues) + 1}\n{_stamp(start)} --> {_stamp(start + 2)}\n{text}.\n\n")
    path.with_suffix(".srt").write_text("".join(cues))
    with writing_video(path, (WIDTH * (1 + wide), HEIGHT), has_audio=True) as writer:
        for number, scene in enumerate(scenes):
            for pixels in _video(scene, wide, rng):
                writer.add_frame(pixels)
            own = audio[2 * FRAME_RATE + number * FRAMES :][:FRAMES]
            writer.add_audio(own.ravel().clip(-32768, 32767).astype(np.int16))


def _stamp(seconds: float) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d},{thousandths:03d}"


def _frames(clip: Path) -> np.ndarray:
    size = WIDTH, HEIGHT
    frames = [cv2.resize(f.pixels(True), size, interpolation=cv2.INTER_AREA) for f in Video(clip)]
    return np.array(frames)[np.minimum(np.arange(FRAMES), len(frames) - 1)]


def _silent(clip: Path) -> np.ndarray:
    """The end of a clip, to and fro."""
    return _frames(clip)[FRAMES - 1 - abs(np.arange(FRAMES) % 12 - 6)]


def _scenery(rng: random.Random) -> np.ndarray:
    """A pan over blurred noise."""
    patches = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, (6, 9, 3), np.uint8)
    wall = cv2.resize(patches, (WIDTH + FRAMES, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return np.array([wall[:, left : left + WIDTH] for left in range(FRAMES)])


def _video(scene: Scene, wide: bool, rng: random.Random) -> np.ndarray:
    if scene.kind in ("faceless", "pause"):
        halves = [_scenery(rng)]
    elif scene.kind == "voice_over":
        halves = [rng.choice([_frames, _frames, _silent])(scene.other)]
    else:
        second = {"beside_silent": _silent, "beside_talking": _frames}.get(scene.kind)
        halves = [_frames(scene.clip), *([second(scene.other)] if second else [])]
    if wide and len(halves) == 1:
        halves.append(_scenery(rng))
    return np.concatenate(halves[:: -1 if on_the_right(scene) else 1], 2)


def on_the_right(scene: Scene) -> bool:
    """Where the speaker is, in a programme that has room for two."""
    return sum(scene.clip.stem.encode()) % 2 == 1
