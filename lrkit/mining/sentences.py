"""Cutting subtitles into sentences, at punctuation."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from lrkit.core.jobs import chunks, even_size
from lrkit.data.directory import TimedWord
from lrkit.mining.subtitle_files import NEW_SPEAKER
from lrkit.text.normalize import spaced
from lrkit.transcribe.writers import Cue

STOPS, COMMAS, CLOSING = ".?!…。？！؟।॥።", ",;:，、；：،؛", "\"'”’»」』"
TITLES = {"mr", "mrs", "ms", "dr", "st", "prof", "vs", "jr", "sr", "mt"}
INITIALS = re.compile(r"(?:[^\W\d]\.)+")
LONGEST_GAP = 2.0
"""Seconds between two cues of one sentence."""
MOST_WORDS = 60
"""Longer ones are cut blindly. Others wait until their pauses are known."""


class Sentence(NamedTuple):
    words: list[str]
    """As they are written, with their punctuation."""
    start: float
    end: float
    """When the subtitles show it."""


def cut_sentences(cues: Sequence[Cue]) -> list[Sentence]:
    """
    >>> cues = [Cue(0, 2, ["Well, Dr. Lee is in, but"]), Cue(2, 3, ["not today, Ann. Sorry!"])]
    >>> [" ".join(sentence.words) for sentence in cut_sentences(cues)]
    ['Well, Dr. Lee is in,', 'but not today, Ann.', 'Sorry!']
    """
    sentences = []
    for passage in _passages(cues):
        for clause in _clauses(passage):
            size = even_size(len(clause), MOST_WORDS)
            sentences += [
                Sentence([timed.word for timed in part], part[0].start, part[-1].end)
                for part in chunks(clause, size)
            ]
    return sentences


def _passages(cues: Sequence[Cue]) -> Iterator[list[TimedWord]]:
    """Runs of words that no sentence goes beyond."""
    punctuated = 5 * sum(_ends_in(cue.lines[-1], STOPS) for cue in cues) > len(cues)
    passage, shown_until = list[TimedWord](), 0.0
    for cue in cues:
        goes_on = punctuated and cue.start - shown_until < LONGEST_GAP
        for number, timed in enumerate(_timed_words(cue)):
            afresh = number == 0 and (not goes_on or timed.word[0].isupper())
            if passage and (afresh or timed.word == NEW_SPEAKER):
                yield passage
                passage = []
            if timed.word != NEW_SPEAKER:
                passage.append(timed)
        shown_until = cue.end
    if passage:
        yield passage


def _timed_words(cue: Cue) -> list[TimedWord]:
    words = spaced(" ".join(cue.lines)).split()
    letters = list(accumulate(map(len, words), initial=0))
    times = (cue.start + (cue.end - cue.start) * count / letters[-1] for count in letters)
    return [TimedWord(word, *span) for word, span in zip(words, pairwise(times), strict=True)]


def _clauses(passage: Sequence[TimedWord]) -> Iterator[Sequence[TimedWord]]:
    """A comma does not cut off a single word."""
    stops = [_ends_sentence(timed.word) for timed in passage[:-1]] + [True]
    first = 0
    for last, timed in enumerate(passage):
        if stops[last] or (_ends_in(timed.word, COMMAS) and last > first and not stops[last + 1]):
            yield passage[first : last + 1]
            first = last + 1


def _ends_sentence(word: str) -> bool:
    shortened = word.lower().removesuffix(".") in TITLES or INITIALS.fullmatch(word)
    return _ends_in(word, STOPS) and not shortened


def _ends_in(text: str, marks: str) -> bool:
    return text.rstrip(CLOSING).endswith(tuple(marks))
