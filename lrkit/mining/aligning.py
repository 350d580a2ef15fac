"""Finding subtitles in the sound, and keeping those that a recogniser agrees with."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lrkit.mining.listener import STEP_RATE, Listener
from lrkit.mining.script import Dropped, Line, Script
from lrkit.mining.sentences import Sentence
from lrkit.mining.settings import MiningSettings
from lrkit.mining.spoken_forms import Form, spoken_forms, word_forms
from lrkit.mining.word_times import timed_line, within_limits
from lrkit.search.locating import Location, locate

PLACES = 4
"""How many are considered for each sentence."""
WORD_COST, LETTER_COST, MEAN_COST = 12, 1.5, 2
"""A word agrees up to the first plus the second for each letter; a run up to the third a letter."""
LEAST_PART = 5, 20
"""The words and letters that an agreeing part of a sentence needs, to be kept without the rest."""
SHORT_LETTERS, SHORT_PAUSE = 8, 8
"""Fewer letters are found anywhere by chance, so they need so many quiet steps on either side."""
GAIN, LAG_COST, MOST_LAG_COST = 10, 1.0, 5.0
"""What a sentence is worth in the order, and the cost of each second by which the lag changes."""
LOOK_BACK = 100


class _Place(NamedTuple):
    sentence: int
    words: list[str]
    spans: np.ndarray
    """(words, 2), in steps."""
    runs: list[range]
    """The words that agree."""
    gain: float
    lag: float

    @property
    def start(self) -> int:
        return int(self.spans[self.runs[0][0], 0])

    @property
    def end(self) -> int:
        return int(self.spans[self.runs[-1][-1], 1])


def align(sentences: Sequence[Sentence], listener: Listener, settings: MiningSettings) -> Script:
    places, unheard, texts = list[_Place](), dict[int, Dropped](), list[str]()
    for number, sentence in enumerate(sentences):
        parts = [p for word in sentence.words for p in spoken_forms(word, settings.language)]
        texts.append(text := " ".join(word for forms in parts for word in forms[0].words))
        parts = [[form for form in forms if listener.tokens(form.spelling)] for forms in parts]
        if parts and all(parts):
            places += _places(number, sentence, parts, listener, settings)
        if parts:
            unheard[number] = Dropped(
                sentence.start, sentence.end, text, "disagreement" if all(parts) else "unspellable"
            )
    lines, dropped = list[Line](), []
    for place in _in_order(places):
        del unheard[place.sentence]
        texts[place.sentence] = " ".join(place.words)
        agreeing = {word for run in place.runs for word in run}
        for agrees, run in groupby(range(len(place.words)), agreeing.__contains__):
            numbers = list(run)
            line = timed_line([place.words[n] for n in numbers], place.spans[numbers], listener)
            if agrees:
                lines += within_limits(line, settings)
            else:
                dropped.append(line.dropped("disagreement"))
    dropped += unheard.values()
    return Script(lines=lines, dropped=sorted(dropped), sentences=list(filter(None, texts)))


def _places(
    number: int,
    sentence: Sentence,
    parts: list[list[Form]],
    listener: Listener,
    settings: MiningSettings,
) -> Iterator[_Place]:
    """Where near its subtitle some of it is heard."""

    def find(costs: np.ndarray, parts: list[list[Form]], most: int) -> list[Location]:
        spelled = ([listener.tokens(form.spelling) for form in forms] for forms in parts)
        return locate(costs, [list(filter(None, tokens)) for tokens in spelled], most)

    # A subtitle that stays on the screen for minutes was not spoken for all of them.
    shown_until = min(sentence.end, sentence.start + settings.max_lag + len(parts))
    start = max(round((sentence.start - settings.max_lag) * STEP_RATE), 0)
    end = min(round((shown_until + settings.max_lag) * STEP_RATE), listener.steps)
    if start >= end:
        return
    costs = listener.costs(start, end)
    for found in find(costs, parts, PLACES):
        words = [w for forms, n in zip(parts, found.spellings, strict=True) for w in forms[n].words]
        spans = start + found.spans
        if len(words) > len(parts):  # each word of a number needs its own times
            singly = [word_forms(word, settings.language) for word in words]
            (found,) = find(costs[found.start : found.end], singly, 1)
            spans = spans[0, 0] + found.spans
        letters = np.array([len(word) for word in words])
        runs = _agreeing_runs(found.costs.sum(1), letters)
        if runs and (letters.sum() >= SHORT_LETTERS or _stands_alone(spans, listener)):
            gain = GAIN + sum(MEAN_COST * letters[r].sum() - found.costs[r].sum() for r in runs)
            yield _Place(number, words, spans, runs, gain, sentence.start - spans[0, 0] / STEP_RATE)


def _agreeing_runs(costs: np.ndarray, letters: np.ndarray) -> list[range]:
    wrong = costs > WORD_COST + LETTER_COST * letters
    runs = [range(len(costs))]
    if wrong.any():
        # A wrong word may have taken some of its neighbours' sound.
        doubtful = np.convolve(wrong, [1, 1, 1])[1:-1] > 0
        edges = np.flatnonzero(np.diff(doubtful, prepend=True, append=True)).reshape(-1, 2)
        runs = [range(first, end) for first, end in edges]
        runs = [r for r in runs if len(r) >= LEAST_PART[0] and letters[r].sum() >= LEAST_PART[1]]
    return [run for run in runs if costs[run].sum() <= MEAN_COST * letters[run].sum()]


def _stands_alone(spans: np.ndarray, listener: Listener) -> bool:
    start, end = spans[0, 0], spans[-1, 1]
    heard = listener.speech(start - SHORT_PAUSE, end + SHORT_PAUSE)
    return len(heard) > 0 and start <= heard[0] and heard[-1] < end


def _in_order(places: Sequence[_Place]) -> list[_Place]:
    """The best choice that keeps the order of the sentences, with a lag that changes little."""
    totals, came_from = list[float](), list[int]()
    for number, place in enumerate(places):
        ways = [(0.0, -1)]
        for before in range(max(number - LOOK_BACK, 0), number):
            if (other := places[before]).sentence < place.sentence and other.end <= place.start:
                change = min(LAG_COST * abs(place.lag - other.lag), MOST_LAG_COST)
                ways.append((totals[before] - change, before))
        total, before = max(ways)
        totals.append(total + place.gain - 0.1 * LAG_COST * abs(place.lag))
        came_from.append(before)
    chosen, number = [], int(np.argmax(totals)) if totals else -1
    while number >= 0:
        chosen.append(places[number])
        number = came_from[number]
    return chosen[::-1]
