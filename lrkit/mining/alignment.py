"""Finding subtitles' sentences in the sound, the words that the aligner agrees with, and times."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from lrkit.data.directory import TimedWord
from lrkit.mining.recognizers import STEP_RATE, Posteriors
from lrkit.mining.results import Dropped, Line, Reason, Transcript
from lrkit.mining.settings import MiningSettings
from lrkit.mining.subtitles import (
    Form,
    Sentence,
    spoken_forms,
    word_forms,
)
from lrkit.search.alignment import Location, locate
from lrkit.text.tokens import BLANK

ANCHOR_BITS, ANCHOR_CHOICES = 40, 8
"""An anchor is a run of tokens, such as eight letters, that is both written and heard. One that
is heard often is tried in only so many places."""
PLACES = 4
"""How many are considered for each sentence, round each time at which it is expected."""
GAIN, LAG_COST, MOST_LAG_COST = 10, 1.0, 5.0
"""What a sentence is worth in the order, and the cost of each second by which the lag changes."""
LOOK_BACK = 100
OVERLAP = 5
"""The steps that neighbours may share, as "this" and "sound" do their s."""
WORD_COST, LETTER_COST = 11, 2.5
"""A word agrees if it costs no more nats than the first, plus the second for each letter."""
MEAN_COST, LONG_RUN = 1.9, 22
"""A run of words may cost the first for each letter. Past so many letters it is hardly found by
chance, and each further one may cost `LETTER_COST`."""
GAP_COST = 7
"""Between two words, more means that something is said which the text leaves out."""
LEAST_PART = 4, 18
"""The words and letters that an agreeing part of a sentence needs, to be kept without the rest."""
SHORT_LETTERS, SHORT_PAUSE, LONG_PAUSE = 8, 8, 25
"""Fewer letters are found anywhere by chance. A long pause from the rest of their sentence, in
steps, they need a short one from all other speech."""
LEAD, TAIL = 0.05, 0.11
"""Seconds by which a word starts before its first token, and outlasts its last."""
SHORTEST_PAUSE, LONGEST_PAUSE, PADDING = 0.15, 1.5, 0.5
SENTENCE_PAUSE, LEAST_WORDS = 0.4, 3
"""Text without punctuation is cut at such pauses, into sentences of at least so many words."""

Parts = list[list[Form]]
"""A sentence's words and numbers, each in the forms that the aligner can spell."""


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

    def slack(self, following: _Place) -> int:
        """By how many steps it may overlap the next, and leave both of their words some."""
        last, first = self.spans[self.runs[-1][-1]], following.spans[following.runs[0][0]]
        return int(min(OVERLAP, np.ptp(last) - 1, np.ptp(first) - 1))


def align(sentences: Sequence[Sentence], heard: Posteriors, settings: MiningSettings) -> Transcript:
    spelled, texts = dict[int, Parts](), dict[int, list[str]]()
    for number, sentence in enumerate(sentences):
        if parts := [p for word in sentence.words for p in spoken_forms(word, settings.language)]:
            texts[number] = [" ".join(word for forms in parts for word in forms[0].words)]
            parts = [[form for form in forms if heard.tokens(form.spelling)] for forms in parts]
            spelled |= {number: parts} if all(parts) else {}
    expected = _expected_times(sentences, spelled, heard)
    places = list[_Place]()
    for number, parts in spelled.items():
        shown = sentences[number][1:3]
        open_ends = number > 0 and sentences[number - 1].goes_on, sentences[number].goes_on
        is_off = np.abs(np.subtract(shown, expected[number])).max() > settings.max_lag / 2
        for start, end in [shown, expected[number]][: 1 + is_off]:
            places += _places(number, start, end, parts, open_ends, heard, settings)
    lines, dropped, chosen = list[Line](), list[Dropped](), _in_order(places)
    for number in texts.keys() - {place.sentence for place in chosen}:
        reason: Reason = "disagreement" if number in spelled else "unspellable"
        dropped.append(Dropped(*expected[number], texts[number][0], reason))
        texts[number] *= not sentences[number].label
    for passage in _passages(chosen, sentences, heard):
        texts |= {place.sentence: [] for place in passage}
        at_pauses = len(passage) > 1 or sentences[passage[0].sentence].unpunctuated
        for text, pieces in _sentences(passage, at_pauses, heard):
            texts[passage[0].sentence].append(text)
            for line, agrees in pieces:
                if agrees:
                    lines += within_limits(line, settings)
                else:
                    dropped.append(line.dropped("disagreement"))
    written = [text for own in texts.values() for text in own]
    return Transcript(lines=lines, dropped=sorted(dropped), sentences=written, heard=heard.words())


def _expected_times(
    sentences: Sequence[Sentence], spelled: dict[int, Parts], heard: Posteriors
) -> list[tuple[float, float]]:
    """Each sentence's start and end in the sound, to judge by the anchors round it."""
    shown = np.array([sentence[1:3] for sentence in sentences]).reshape(-1, 2)
    # This clock runs on even where cues overlap or have the same times.
    lengths = np.array([len("".join(sentence.words)) for sentence in sentences]) / 15
    ticks = np.diff(np.maximum.accumulate(shown.ravel()), prepend=0).reshape(-1, 2)
    ticks[:, 1] = np.maximum(ticks[:, 1], lengths)
    clock = ticks.cumsum().reshape(-1, 2)
    written, times = list[int](), list[float]()
    for number, parts in spelled.items():
        written += (own := [token for forms in parts for token in heard.tokens(forms[0].spelling)])
        start, end = clock[number]
        times += np.linspace(start, end, len(own), endpoint=False).tolist()
    if written:
        tokens, steps = heard.best_path()
        size = round(ANCHOR_BITS / math.log2(heard.costs(0, 1).shape[1])) if len(steps) else 1
        if anchors := _anchors(written, tokens.tolist(), size):
            at, found = np.array(anchors).T
            at, found = np.array(times)[at], steps[found] / STEP_RATE
            shown = np.interp(clock, at, found) + clock - clock.clip(at[0], at[-1])
    return [(start, end) for start, end in shown.clip(0, heard.steps / STEP_RATE).round(2).tolist()]


def _anchors(written: list[int], heard: list[int], size: int) -> list[tuple[int, int]]:
    """The longest chain of places, in order in both, at which `size` tokens are the same.

    >>> _anchors([1, 2, 3, 4, 1, 2], [3, 4, 1, 2, 3, 4, 9, 1, 2], 2)
    [(0, 2), (1, 3), (2, 4), (4, 7)]
    """

    def runs(tokens: list[int]) -> Iterator[tuple[int, ...]]:
        return zip(*(tokens[skip:] for skip in range(size)), strict=False)

    places, uses, used = defaultdict(list), Counter(runs(written)), Counter[tuple[int, ...]]()
    for place, run in enumerate(runs(heard)):
        places[run].append(place)
    # For each length, the chain that ends first in what is heard, as a linked list.
    ends, chains = list[int](), list[Any]([None])
    for at, run in enumerate(runs(written)):
        own = places.get(run, [])
        first = max(len(own) * used[run] // uses[run] - ANCHOR_CHOICES // 2, 0)
        used[run] += 1
        for place in reversed(own[first : first + ANCHOR_CHOICES]):
            length = bisect_left(ends, place)
            ends[length : length + 1] = [place]
            chains[length + 1 : length + 2] = [((at, place), chains[length])]
    anchors, chain = [], chains[-1]
    while chain:
        anchor, chain = chain
        anchors.append(anchor)
    return anchors[::-1]


def _places(
    number: int,
    begins: float,
    ends: float,
    parts: Parts,
    open_ends: tuple[bool, bool],
    heard: Posteriors,
    settings: MiningSettings,
) -> Iterator[_Place]:
    """Where near these times some of it is heard."""

    def find(costs: np.ndarray, parts: Parts, most: int) -> list[Location]:
        spelled = ([heard.tokens(form.spelling) for form in forms] for forms in parts)
        return locate(costs, [list(filter(None, tokens)) for tokens in spelled], most)

    # A subtitle that stays on the screen for minutes was not spoken for all of them.
    shown_until = min(ends, begins + settings.max_lag + len(parts))
    start = max(round((begins - settings.max_lag) * STEP_RATE), 0)
    end = min(round((shown_until + settings.max_lag) * STEP_RATE), heard.steps)
    if start >= end:
        return
    costs = heard.costs(start, end)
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
        chance = _found_by_chance(found.costs, letters, spans, open_ends, heard)
        if runs := agreeing_runs(found.costs, letters, chance):
            gain = GAIN + sum(margin(found.costs[run], letters[run]) for run in runs)
            yield _Place(number, words, spans, runs, gain, begins - spans[0, 0] / STEP_RATE)


def _in_order(places: Sequence[_Place]) -> list[_Place]:
    """The best choice that keeps the order of the sentences, with a lag that changes little."""
    totals, came_from, best = list[float](), list[int](), 0
    for number, place in enumerate(places):
        ways = [(0.0, -1)]
        for before in best, *range(max(number - LOOK_BACK, 0), number):
            other = places[before]
            if other.sentence < place.sentence and other.end <= place.start + other.slack(place):
                change = min(LAG_COST * abs(place.lag - other.lag), MOST_LAG_COST)
                ways.append((totals[before] - change, before))
        total, before = max(ways)
        totals.append(total + place.gain - 0.1 * LAG_COST * abs(place.lag))
        came_from.append(before)
        best = number if totals[number] > totals[best] else best
    chosen, number = [], best if totals else -1
    while number >= 0:
        chosen.append(places[number])
        number = came_from[number]
    return chosen[::-1]


def margin(costs: np.ndarray, letters: np.ndarray) -> float:
    """By how much a run of words agrees. `costs` has each word's, and that of the gap after it."""
    further = max(letters.sum() - LONG_RUN, 0)
    allowed = MEAN_COST * (letters.sum() - further) + LETTER_COST * further
    return allowed - costs.sum() + costs[-1, 1]


def agreeing_runs(costs: np.ndarray, letters: np.ndarray, chance: np.ndarray) -> list[range]:
    if chance.all():
        return []
    # At either end, such words were not said, and take nothing from the others.
    first, end = np.flatnonzero(~chance)[[0, -1]] + (0, 1)
    own = costs[first:end].copy()
    own[-1, 1] = 0
    wrong = chance[first:end] | (own[:, 1] > GAP_COST)
    wrong |= own.sum(1) > WORD_COST + LETTER_COST * letters[first:end]
    runs = [range(first, end)]
    if wrong.any():
        # A wrong word may have taken some of its neighbours' audio.
        doubtful = np.convolve(wrong, [1, 1, 1])[1:-1] > 0
        edges = np.flatnonzero(np.diff(doubtful, prepend=True, append=True)).reshape(-1, 2)
        runs = [range(*pair) for pair in first + edges]
        runs = [r for r in runs if len(r) >= LEAST_PART[0] and letters[r].sum() >= LEAST_PART[1]]
    return [run for run in runs if margin(costs[run], letters[run]) >= 0]


def _found_by_chance(
    costs: np.ndarray,
    letters: np.ndarray,
    spans: np.ndarray,
    open_ends: tuple[bool, bool],
    heard: Posteriors,
) -> np.ndarray:
    """At an open end, a few words belong with those of the cue before or after."""
    chance = np.zeros(len(letters), bool)
    pauses = 1 + np.flatnonzero(spans[1:, 0] - spans[:-1, 1] >= LONG_PAUSE)
    for words in np.split(np.arange(len(letters)), pauses):
        if letters[words].sum() < SHORT_LETTERS:
            start, end = spans[words[0], 0], spans[words[-1], 1]
            near = heard.speech(start - SHORT_PAUSE, end + SHORT_PAUSE)
            alone = len(near) > 0 and start <= near[0] and near[-1] < end
            joined = (open_ends[0] and words[0] == 0) or (open_ends[1] and end == spans[-1, 1])
            chance[words] = not (alone or joined) or margin(costs[words], letters[words]) < 0
    return chance


def _passages(
    chosen: Sequence[_Place], sentences: Sequence[Sentence], heard: Posteriors
) -> Iterator[list[_Place]]:
    """The places that follow each other with no punctuation and no other speech between."""
    passage = list(chosen[:1])
    for before, place in pairwise(chosen):
        last = before.spans[before.runs[-1][-1]]
        last[1] = min(last[1], place.start)
        touching = before.end == before.spans[-1, 1] and place.start == place.spans[0, 0]
        close = touching and place.start - before.end < LONGEST_PAUSE * STEP_RATE
        goes_on = sentences[before.sentence].goes_on and place.sentence == before.sentence + 1
        if not (close and goes_on and _gap_cost(before.end, place.start, heard) <= GAP_COST):
            yield passage
            passage = []
        passage.append(place)
    if passage:
        yield passage


def _gap_cost(start: int, end: int, heard: Posteriors) -> float:
    return float(heard.costs(start, end)[:, BLANK].sum()) if start < end else 0


def _sentences(
    passage: Sequence[_Place], at_pauses: bool, heard: Posteriors
) -> Iterator[tuple[str, list[tuple[Line, bool]]]]:
    """The text of each, and its runs of words with whether they agree."""
    words = [word for place in passage for word in place.words]
    spans = np.concatenate([place.spans for place in passage])
    agrees = [any(n in run for run in p.runs) for p in passage for n in range(len(p.words))]
    cuts = [0, len(words)]
    if at_pauses:
        pauses = (spans[1:, 0] - spans[:-1, 1]) / STEP_RATE - LEAD - TAIL
        for cut in (1 + np.argsort(-pauses)[: (pauses >= SENTENCE_PAUSE).sum()]).tolist():
            at = bisect_left(cuts, cut)
            if min(cut - cuts[at - 1], cuts[at] - cut) >= LEAST_WORDS:
                cuts.insert(at, cut)
    for first, end in pairwise(cuts):
        runs = [(list(run), good) for good, run in groupby(range(first, end), agrees.__getitem__)]
        yield (
            " ".join(words[first:end]),
            [(timed_line([words[n] for n in run], spans[run], heard), good) for run, good in runs],
        )


def timed_line(words: Sequence[str], spans: np.ndarray, heard: Posteriors) -> Line:
    """`spans` has the step of each word's first token, and the one after its last."""
    first, last, reach = spans[0, 0], spans[-1, 1], round(3 * PADDING * STEP_RATE)
    starts, ends = spans[:, 0] / STEP_RATE - LEAD, spans[:, 1] / STEP_RATE + TAIL
    ends[:-1] = np.where(starts[1:] - ends[:-1] < SHORTEST_PAUSE, starts[1:], ends[:-1])
    earlier, later = heard.speech(first - reach, first), heard.speech(last, last + reach)
    low, high = max(starts[0] - PADDING, 0), min(ends[-1] + PADDING, heard.steps / STEP_RATE)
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


def words_between(words: Sequence[tuple[float, str]], start: float, end: float) -> list[str]:
    first, last = (bisect_left(words, (time,)) for time in (start, end))
    return [word for _, word in words[first:last]]
