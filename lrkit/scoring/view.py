"""Alignments for a terminal: coloured, and wrapped so that columns stay together."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from lrkit.core.errors import UsageError, some
from lrkit.scoring.alignments import Sentence
from lrkit.scoring.score import Score

STYLES = {"C": "", "S": "bold yellow", "D": "bold red", "I": "bold cyan"}
LABELS = "ref  ", "hyp  ", "     "
REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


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
        said, heard = map(harmless, words)
        size = max(cell_len(said), cell_len(heard), 1)
        if used and len(LABELS[0]) + used + size > width:
            yield from _finished(rows)
            rows, used = _new_rows(), 0
        gap, mark = ("", "") if operation == "C" else ("*" * size, operation)
        for row, cell in zip(rows, (said or gap, heard or gap, mark), strict=True):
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
