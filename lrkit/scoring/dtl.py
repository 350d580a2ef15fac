"""sclite's dtl report: totals, then the confusions and the words in error by frequency.

The headings are sclite's, misspelling included, because scripts look for them.
"""

from collections.abc import Iterator

import numpy as np

from lrkit.scoring.align import DELETION, INSERTION, SUBSTITUTION
from lrkit.scoring.score import Score
from lrkit.scoring.speaker_table import rounded, share

SUBSTITUTIONS_NOTE = """\
* NOTE: The 'Substitution' words are those reference words
        for which the recognizer supplied an incorrect word."""
FALSELY_RECOGNIZED_NOTE = """\
* NOTE: The 'Falsely Recognized' words are those hypothesis words
        which the recognizer incorrectly substituted for a reference word."""


def details(score: Score, system: str) -> Iterator[str]:
    yield from (f"DETAILED OVERALL REPORT FOR THE SYSTEM: {system}", "")
    yield from _totals(score)
    operations, said, heard = score.aligned.columns.values
    # Numbered in alphabetical order, words of equal frequency come out in that order.
    spellings = np.array(score.aligned.words, object)
    order = spellings.argsort()
    words, rank = spellings[order], order.argsort()
    swapped = operations == SUBSTITUTION
    replaced, replacing = rank[said[swapped]], rank[heard[swapped]]
    pairs, times = _by_frequency(replaced * len(words) + replacing)
    confusions = (words + " ==> ")[pairs // len(words)] + words[pairs % len(words)]
    yield from (*_ranking("CONFUSION PAIRS", confusions, times), "", "", "")
    for title, numbers, notes in (
        ("INSERTIONS", rank[heard[operations == INSERTION]], ["", "", ""]),
        ("DELETIONS", rank[said[operations == DELETION]], ["", "", ""]),
        ("SUBSTITUTIONS", replaced, ["", "", SUBSTITUTIONS_NOTE, "", ""]),
        ("FALSELY RECOGNIZED", replacing, ["", "", FALSELY_RECOGNIZED_NOTE, ""]),
    ):
        distinct, times = _by_frequency(numbers)
        yield from (*_ranking(title, words[distinct], times), *notes)


def _totals(score: Score) -> Iterator[str]:
    total = score.total

    def of_sentences(label: str, part: int) -> str:
        return f"{label:<39}{rounded(share(part, total.sentences)):6.1f}%   ({part:4})"

    def of_words(label: str, part: int) -> str:
        return f"Percent {label:<18}={rounded(share(part, total.words)):7.1f}%   ({part:4})"

    yield from ("SENTENCE RECOGNITION PERFORMANCE", "", f" sentences{total.sentences:44}")
    yield from (of_sentences(" with errors", total.sentence_errors), "")
    having = np.count_nonzero(score.aligned.tallies[:, 1:], axis=0).tolist()
    for name, sentences in zip(("substitions", "deletions", "insertions"), having, strict=True):
        yield of_sentences(f"   with {name}", sentences)
    yield from ("", "", "WORD RECOGNITION PERFORMANCE", "")
    yield from (of_words("Total Error", total.errors), "", of_words("Correct", total.correct), "")
    yield of_words("Substitution", total.substitutions)
    yield of_words("Deletions", total.deletions)
    yield of_words("Insertions", total.insertions)
    accuracy = rounded(100 - share(total.errors, total.words))
    yield from (f"Percent Word Accuracy     = {accuracy:6.1f}%", "", "")
    aligned = total.words + total.insertions
    sizes = {"Ref.": total.words, "Hyp.": aligned - total.deletions, "Aligned": aligned}
    yield from (f"{name + ' words':<26}=           ({size:4})" for name, size in sizes.items())
    yield ""


def _by_frequency(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, times = np.unique(numbers, return_counts=True)
    order = np.argsort(-times, kind="stable")
    return distinct[order], times[order]


def _ranking(title: str, items: np.ndarray, times: np.ndarray) -> Iterator[str]:
    yield f"{title:<33}Total                 ({len(items)})"
    yield from (f"{'':33}With >=  1 occurrences ({len(items)})", "")
    if len(items):
        rows = zip(range(1, len(items) + 1), times.tolist(), items.tolist(), strict=True)
        yield "\n".join(map("%4d: %4d  ->  %s".__mod__, rows))
    yield from ("     -------", f"{times.sum():10}")
