"""From a CTC recogniser's brief tokens to words that last, in lines of a limited length."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lrkit.data.directory import TimedWord
from lrkit.mining.listener import STEP_RATE, Listener
from lrkit.mining.script import Line
from lrkit.mining.settings import MiningSettings

LEAD, TAIL = 0.05, 0.11
"""Seconds by which a word starts before its first token, and outlasts its last."""
SHORTEST_PAUSE, LONGEST_PAUSE, PADDING = 0.15, 1.5, 0.5


def timed_line(words: Sequence[str], spans: np.ndarray, listener: Listener) -> Line:
    """`spans` has the step of each word's first token, and the one after its last."""
    first, last, reach = spans[0, 0], spans[-1, 1], round(3 * PADDING * STEP_RATE)
    starts, ends = spans[:, 0] / STEP_RATE - LEAD, spans[:, 1] / STEP_RATE + TAIL
    ends[:-1] = np.where(starts[1:] - ends[:-1] < SHORTEST_PAUSE, starts[1:], ends[:-1])
    earlier, later = listener.speech(first - reach, first), listener.speech(last, last + reach)
    low, high = max(starts[0] - PADDING, 0), min(ends[-1] + PADDING, listener.steps / STEP_RATE)
    if len(earlier):
        low = max(low, min(((earlier[-1] + 1) / STEP_RATE + TAIL + starts[0]) / 2, starts[0]))
    if len(later):
        following = later[0] / STEP_RATE - LEAD
        high = min(high, (ends[-1] + following) / 2, max(following, starts[-1] + 1 / STEP_RATE))
    times = np.clip([starts, ends], low, high).round(3).tolist()
    return Line(tuple(map(TimedWord, words, *times, strict=True)), (round(low, 3), round(high, 3)))


def within_limits(line: Line, settings: MiningSettings) -> Iterator[Line]:
    """Cut at its longest pauses, and rather in the middle than at an end."""
    words = line.words
    pauses = np.array([b.start - a.end for a, b in pairwise(words)])
    too_long = len(line.text) > settings.max_characters
    too_long |= words[-1].end - words[0].start > settings.max_seconds - 2 * SHORTEST_PAUSE
    if len(words) == 1 or not (too_long or pauses.max() > LONGEST_PAUSE):
        yield line
        return
    off_centre = abs(np.arange(1, len(words)) / len(words) - 0.5)
    cut = 1 + int((pauses - off_centre**2).argmax())
    for part in line.part(0, cut), line.part(cut, len(words)):
        yield from within_limits(part, settings)
