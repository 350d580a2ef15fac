"""A score for a terminal: Kaldi's %WER line, coloured alignments, and the figures for JSON."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from lrkit.core.errors import UsageError, some
from lrkit.scoring.alignments import Sentence
from lrkit.scoring.sclite_reports import summary
from lrkit.scoring.score import RANKED, Score, percent
from lrkit.scoring.significance import Comparison

SHOWN_SPEAKERS = 40
SIGNIFICANCE_LEVEL = 0.05
STYLES = {"C": "", "S": "bold yellow", "D": "bold red", "I": "bold cyan"}
LABELS = "ref  ", "hyp  ", "     "
REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def headline(score: Score, seed: int = 0) -> str:
    """Kaldi's line, and the interval after it."""
    total, (low, high) = score.total, score.interval(seed)
    return (
        f"%{'WER' if score.unit == 'word' else 'CER'} {total.error_rate:.2f} "
        f"[ {total.errors} / {total.words}, {total.insertions} ins, {total.deletions} del, "
        f"{total.substitutions} sub ] 95% interval {low:.2f} to {high:.2f}"
    )


def subset_lines(score: Score, seed: int = 0) -> list[str]:
    return [f"{name} {headline(subset, seed)}" for name, subset in score.by_subset.items()]


def accuracy_lines(score: Score) -> list[str]:
    """Of a word classifier."""
    clips = len(score.sentences)
    return [
        f"%ACC top-{top} {percent(right, clips):.2f} [ {right} / {clips} ]"
        for top, right in _right_by_rank(score).items()
    ]


def _right_by_rank(score: Score) -> dict[int, int]:
    return {} if score.candidates is None else {top: score.among_best(top) for top in (1, RANKED)}


def comparison_lines(comparison: Comparison, other: Score, name: str, seed: int = 0) -> list[str]:
    difference, (low, high), segments, z, p = comparison
    if z is None or p is None:
        verdict = "no test, as the difference does not vary between them"
    elif p < SIGNIFICANCE_LEVEL:
        verdict = f"z = {z:.2f}, p = {p:.2g}: significantly {'better' if z < 0 else 'worse'}"
    else:
        verdict = f"z = {z:.2f}, p = {p:.2g}: no significant difference"
    return [
        f"against {name} {headline(other, seed)}",
        f"difference {difference:+.2f}, 95% interval {low:+.2f} to {high:+.2f}",
        f"matched pairs in {segments} segments: {verdict}",
    ]


def overview(score: Score, system: str, seed: int = 0) -> list[str]:
    """For a terminal, where a row for each of many speakers would bury the result."""
    table = summary(score, system, by_speaker=len(score.by_speaker) <= SHOWN_SPEAKERS)
    lines = "\n".join(line.rstrip() for line in table).lstrip("\n").split("\n")
    return [*lines, "", headline(score, seed), *subset_lines(score, seed), *accuracy_lines(score)]


def figures(score: Score, seed: int = 0) -> dict[str, object]:
    subsets = {name: figures(subset, seed) for name, subset in score.by_subset.items()}
    clips = len(score.sentences)
    return {
        "unit": score.unit,
        **score.total._asdict(),
        "error_rate": score.total.error_rate,
        "interval": score.interval(seed),
        "bleu": score.bleu,
        "missing": len(score.missing),
        **{f"top{top}": percent(right, clips) for top, right in _right_by_rank(score).items()},
        **({} if score.confidences is None else {"nce": score.cross_entropy()}),
        **({"subsets": subsets} if subsets else {}),
    }


def harmless(text: str) -> str:
    r"""Spell out the characters that a terminal would act on.

    >>> print(harmless("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) == "Cc"
        or unicodedata.bidirectional(character) in REORDERING
        else character
        for character in text
    )


def choose(score: Score, worst: int, names: Sequence[str]) -> list[Sentence]:
    """The named utterances, and then those with most errors."""
    if not worst and not names:
        return []
    places, errors = {name: n for n, name in enumerate(score.aligned.ids)}, score.aligned.errors
    if unknown := [name for name in names if name not in places]:
        raise UsageError(f"there is no utterance {some(unknown)}; ids are like {some(places)}")
    ranked = np.argsort(-errors, kind="stable")[: min(worst, np.count_nonzero(errors))].tolist()
    return [score.sentences[n] for n in dict.fromkeys([*map(places.__getitem__, names), *ranked])]


def coloured(sentence: Sentence, width: int) -> Iterator[Text]:
    """Lines in which letters mark the errors too, for where there is no colour."""
    tally = f"  {sentence.errors} wrong of {len(sentence.reference)}"
    yield Text.assemble((harmless(sentence.id), "bold"), (tally, "dim"))
    rows, used = _new_rows(), 0
    for operation, *words in sentence.columns():
        ref, hyp = map(harmless, words)
        size = max(cell_len(ref), cell_len(hyp), 1)
        if used and len(LABELS[0]) + used + size > width:
            yield from _finished(rows)
            rows, used = _new_rows(), 0
        gap, mark = ("", "") if operation == "C" else ("*" * size, operation)
        for row, cell in zip(rows, (ref or gap, hyp or gap, mark), strict=True):
            row.append(cell, STYLES[operation])
            row.append(" " * (size + 1 - cell_len(cell)))
        used += size + 1
    yield from _finished(rows)


def _new_rows() -> list[Text]:
    return [Text.assemble((label, "dim")) for label in LABELS]


def _finished(rows: list[Text]) -> list[Text]:
    for row in rows:
        row.rstrip()
    return rows
