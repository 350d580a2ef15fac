"""Which face speaks each line, if any, and how late the sound is."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lrkit.media.video import FRAME_RATE
from lrkit.mining.footage import Footage
from lrkit.mining.results import Line
from lrkit.sync.evidence import MAX_OFFSET, OFFSETS, evidence
from lrkit.sync.network import SyncNetwork

TOLL, SURE = 0.4, 20.0
"""Words are a face's if their evidence, less the first for each frame, comes to the second."""
SPLIT_COST = 20.0
"""Of taking a face's words to begin or end in the middle of a line."""
FIRST_COST, DRIFT_COST, JUMP_COST = 10.0, 8.0, 25.0
"""Of an offset other than 0 at the start, of a change by a frame, and of a larger one."""
CONTEXT, LEAST_FRAMES, SLACK = 12, 8, 2

Judges = Callable[[Line], Sequence[SyncNetwork]]
"""The networks that may judge a line."""


class Claim(NamedTuple):
    """One face's to a line."""

    sighting: int
    scores: np.ndarray
    seen: np.ndarray
    """Both are (words, offsets)."""
    look: np.ndarray
    """The mean crop, as a vector of length 1 with a mean of 0."""


class Verdict(NamedTuple):
    number: int
    """Of the line that this is, or is a part of."""
    line: Line
    offset: int
    sighting: int | None
    """The face that speaks it."""
    score: float
    faceless: bool


def word_frames(line: Line) -> np.ndarray:
    """(words, 2): the frames of the sound at which each starts and ends."""
    frames = np.round(np.array([timed[1:] for timed in line.words]) * FRAME_RATE).astype(int)
    frames[:, 0] = np.minimum(frames[:, 0], frames[:, 1] - 1).clip(0)
    return frames


def weigh(footage: Footage, lines: Sequence[Line], judges: Judges) -> list[list[Claim]]:
    """For each line, the claims of all faces that are in view near it."""
    sightings, audio, claims = footage.faces.sightings, footage.audio, []
    extents = np.array([(s.start, s.end) for s in sightings], int).reshape(-1, 2)
    for line in lines:
        words = word_frames(line).clip(max=len(audio))
        heard = np.arange(max(words.min() - CONTEXT, 0), min(words.max() + CONTEXT, len(audio)))
        near = extents.clip(words.min() - MAX_OFFSET, words.max() + MAX_OFFSET)
        claims.append(list[Claim]())
        for face in np.flatnonzero(near[:, 1] - near[:, 0] >= LEAST_FRAMES).tolist():
            start, end = near[face].tolist()
            # One more at either end stands for all frames beyond.
            shown = np.pad(np.ones(end - start, bool), 1)
            paired = (heard[:, None] - OFFSETS - start).clip(-1, end - start)
            paired[~shown[paired + 1]] = -1
            crops = footage.crops(face, slice(start, end))
            scores = evidence(judges(line), crops, audio[heard], paired) - TOLL
            scores, unseen = (_sums(values, words - heard[0]) for values in (scores, paired < 0))
            seen = unseen <= np.minimum(SLACK, np.diff(words) // 2)
            look = crops.mean(0, dtype=np.float32).ravel() - np.float32(crops.mean())
            claims[-1].append(Claim(face, scores, seen, look / (np.linalg.norm(look) + 1e-6)))
    return claims


def _sums(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    totals = np.pad(values.cumsum(0), ((1, 0), (0, 0)))
    return totals[spans[:, 1]] - totals[spans[:, 0]]


def best_scores(claims: Sequence[Claim]) -> np.ndarray:
    """At each offset, of the face that fits a line best."""
    totals = [(claim.scores * claim.seen).sum(0) for claim in claims]
    return np.max(totals, 0) if totals else np.zeros(len(OFFSETS))


def judge(
    lines: Sequence[Line], claims: Sequence[Sequence[Claim]], sure: float = SURE
) -> list[Verdict]:
    """A line that crosses a cut, or that a face speaks only a part of, gets several."""
    fits = np.maximum([best_scores(own) for own in claims], sure).reshape(-1, len(OFFSETS))
    return [
        verdict
        for number, column in enumerate(_likeliest_offsets(fits))
        for verdict in _verdicts(
            number, lines[number], range(len(lines[number].words)), claims[number], column, sure
        )
    ]


def _likeliest_offsets(fits: np.ndarray) -> list[int]:
    """An offset lasts, so the lines round a doubtful one settle it. Gives columns of `fits`."""
    change = abs(OFFSETS - OFFSETS[:, None])
    costs = np.select([change == 0, change == 1], [0, DRIFT_COST], JUMP_COST)
    totals, came_from = -FIRST_COST * np.minimum(abs(OFFSETS) / 3, 1), []
    for row in fits:
        ways = totals - costs
        came_from.append(ways.argmax(1))
        totals = ways.max(1) + row
    columns = [int(totals.argmax())]
    for sources in came_from[::-1]:
        columns.append(int(sources[columns[-1]]))
    return columns[-2::-1]


def _verdicts(
    number: int, line: Line, words: range, claims: Sequence[Claim], column: int, sure: float
) -> Iterator[Verdict]:
    if not words:
        return
    offset = int(OFFSETS[column])
    runs = (run for claim in claims for run in _runs(claim, words, column))
    score, first, end, sighting = max(runs, default=(0.0, 0, 0, 0))
    if score < sure:
        in_view = sum(any(claim.seen[word, column] for claim in claims) for word in words)
        part = line.part(words.start, words.stop)
        yield Verdict(number, part, offset, None, score, 2 * in_view < len(words))
        return
    yield from _verdicts(number, line, range(words.start, first), claims, column, sure)
    yield Verdict(number, line.part(first, end), offset, sighting, score, False)
    yield from _verdicts(number, line, range(end, words.stop), claims, column, sure)


def _runs(claim: Claim, words: range, column: int) -> Iterator[tuple[float, int, int, int]]:
    """The score, the first word and the end of every run of words that the face is seen for."""
    scores, seen = claim.scores[:, column].tolist(), claim.seen[:, column].tolist()
    for first, end in combinations(range(words.start, words.stop + 1), 2):
        if all(seen[first:end]) and end - first >= min(2, len(seen)):
            splits = sum(word in words and seen[word] for word in (first - 1, end))
            yield sum(scores[first:end]) - SPLIT_COST * splits, first, end, claim.sighting
