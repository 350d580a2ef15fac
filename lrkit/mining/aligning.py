"""Finding each sentence of some subtitles in the sound."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lrkit.mining.agreement import agreeing_runs, margin
from lrkit.mining.listener import STEP_RATE, Listener
from lrkit.mining.script import Dropped, Line, Script
from lrkit.mining.sentences import Sentence
from lrkit.mining.settings import MiningSettings
from lrkit.mining.spoken_forms import Form, spoken_forms, word_forms
from lrkit.mining.word_times import timed_line, within_limits
from lrkit.search.alignment import Location, locate

PLACES = 4
"""How many are considered for each sentence."""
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
        said = [forms[n] for forms, n in zip(parts, found.spellings, strict=True)]
        words, spans = [word for form in said for word in form.words], start + found.spans
        if len(words) > len(parts):  # each word of a number needs its own times
            singly = [
                word_forms(word, settings.language) if len(form.words) > 1 else [form]
                for form in said
                for word in form.words
            ]
            (found,) = find(costs[found.start : found.end], singly, 1)
            spans = spans[0, 0] + found.spans
        letters = np.array([len(word) for word in words])
        if runs := agreeing_runs(found.costs, letters, spans, listener):
            gain = GAIN + sum(margin(found.costs[run], letters[run]) for run in runs)
            yield _Place(number, words, spans, runs, gain, sentence.start - spans[0, 0] / STEP_RATE)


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
