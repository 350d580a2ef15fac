"""How far one video's sound is from its picture, found without any text."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.jobs import chunks, even_size
from lrkit.data.directory import TimedWord
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.video import FRAME_RATE
from lrkit.mining.calibration import calibrated
from lrkit.mining.footage import Footage
from lrkit.mining.judging import SURE, Verdict, best_scores, judge, weigh
from lrkit.mining.results import Line
from lrkit.mining.self_training import Syncing
from lrkit.sync.evidence import OFFSETS

LOUD_SHARE = 0.02
"""Of the power of the loudest twentieth of the frames."""
TEMPERATURE = 6
"""Scores count neighbouring frames as independent, which they are not."""
CHANCE_SHARE = 0.5
"""If less of the sound with a face in view fits, that may be luck, and the confidence falls."""
PAUSE, WORD, LONGEST = 10, 5, 75
"""In frames: what ends a stretch of sound, what it is divided into, and its limit."""


class Steady(NamedTuple):
    start: float
    end: float
    offset: float


class Offset(NamedTuple):
    seconds: float
    """By which the sound is late, for most of the video."""
    confidence: float
    """From 0 to 1: in that, to within a frame, as against any other offset or none."""
    in_step: float
    """The share of the sound that a face in view speaks."""
    stretches: list[Steady]
    """More than one if the offset changes."""


def find_offset(video: Path, syncing: Syncing, landmark_model: Path | None = None) -> Offset:
    with tempfile.TemporaryDirectory(prefix="lrkit_sync_") as name:
        footage = Footage(video, Path(name) / "video", Path(name) / "sound.wav", syncing.crop)
        footage.store_audio()
        if not (lines := list(_loud_stretches(footage.audio))):
            raise MediaError(f"{video}: its sound is silent")
        footage.store_faces(find_landmark_file(landmark_model))
        if not footage.faces.sightings:
            raise MediaError(f"{video}: no face found")
        judges = syncing.trained_on({footage: lines}, Path(name) / "sync").judges(footage)
        claims = calibrated(lines, weigh(footage, lines, judges))
    verdicts = judge(lines, claims)
    spoken = [verdict for verdict in verdicts if verdict.sighting is not None]
    in_view = _length(verdict.line for verdict in verdicts if not verdict.faceless)
    in_step = _length(verdict.line for verdict in spoken)
    # A line that no face speaks says nothing about the offset.
    fits = (np.array([best_scores(own) for own in claims]) - SURE) / TEMPERATURE
    totals = np.logaddexp(fits, 0).sum(0)
    odds, best = np.exp(totals - totals.max()), int(totals.argmax())
    others = odds.sum() + len(OFFSETS) * math.exp(-totals.max())
    enough = min(in_step / max(CHANCE_SHARE * in_view, 1), 1)
    return Offset(
        int(OFFSETS[best]) / FRAME_RATE,
        round(float(enough * odds[max(best - 1, 0) : best + 2].sum() / others), 3),
        round(in_step / _length(lines), 3),
        _steady_stretches(spoken),
    )


def _length(lines: Iterable[Line]) -> int:
    return sum(len(line.words) for line in lines)


def _loud_stretches(audio: np.ndarray) -> Iterator[Line]:
    """As lines of nameless words."""
    power = np.concatenate(
        [np.var(block, 1) for block in np.array_split(audio, len(audio) // 1500 + 1)]
    )
    loud = np.flatnonzero(power > max(LOUD_SHARE * np.quantile(power, 0.95), 1))
    for run in np.split(loud, np.flatnonzero(np.diff(loud) > PAUSE) + 1) if len(loud) else ():
        edges = (
            np.arange(run[0], run[-1] + WORD + 1, WORD).clip(max=len(audio)) / FRAME_RATE
        ).tolist()
        words = [TimedWord("", *span) for span in pairwise(edges)]
        size = even_size(len(words), LONGEST // WORD)
        yield from (
            Line(tuple(part), (part[0].start, part[-1].end)) for part in chunks(words, size)
        )


def _steady_stretches(spoken: Sequence[Verdict]) -> list[Steady]:
    runs = list[list[Verdict]]()
    for verdict in spoken:
        if not runs or abs(verdict.offset - runs[-1][0].offset) > 1:
            runs.append([])
        runs[-1].append(verdict)
    return [
        Steady(
            run[0].line.words[0].start,
            run[-1].line.words[-1].end,
            round(float(np.median([verdict.offset for verdict in run]))) / FRAME_RATE,
        )
        for run in runs
    ]
