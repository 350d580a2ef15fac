"""sclite's table by speaker, in percentages (sys) or counts (raw)."""

from collections.abc import Iterator, Sequence

import numpy as np

from lrkit.scoring.score import Counts, Score

PAGE_WIDTH = 80
TITLE = "SYSTEM SUMMARY PERCENTAGES by SPEAKER"
ERROR_HEADINGS = "Corr", " Sub", " Del", " Ins", " Err", "S.Err"
SEPARATORS = "| |     |"
"""What follows each column."""
STATISTICS = " Mean ", " S.D. ", "Median"
WORDLESS_NOTES = (
    "",
    "* No Reference words for this/these speaker(s).  Word counts supplied",
    "  rather than percents.",
    "# No Reference words for this/these speaker(s).  NCE not computable.",
    "+ Speaker(s) with no reference data is ignored",
)
"""sclite's own wording, like all the headings, because scripts look for it."""

Row = list[str]


def rounded(value: float, digits: int = 1) -> float:
    """sclite rounds halves away from zero, Python to even."""
    return int(value * 10**digits + (0.5 if value > 0 else -0.5)) / 10**digits


def share(part: int, whole: int) -> float:
    """A percentage in sclite's order of operations, on which the rounding of halves depends."""
    return part / whole * 100 if whole else 0.0


def summary(score: Score, system: str, raw: bool = False, by_speaker: bool = True) -> Iterator[str]:
    speakers = score.by_speaker
    wordless = not raw and not all(counts.words for counts in speakers.values())
    size = "# Wrd" if score.unit == "word" else "# Chr"
    header = [" SPKR", " # Snt", size, *ERROR_HEADINGS]
    rows = [[f" {name} ", *_cells(counts, raw)] for name, counts in speakers.items()]
    total = [" Sum" if raw else " Sum/Avg", *_cells(score.total, raw)]
    footer = [[name] for name in STATISTICS]
    values = np.array([_values(counts, raw) for counts in speakers.values()])
    for index, column in enumerate(values.T):
        partial = wordless and 2 <= index < 7
        spread = _spread(column[values[:, 1] > 0] if partial else column)
        for row, value in zip(footer, spread, strict=True):
            row.append(f"{rounded(value):5.1f}{'+' if partial else ' '}")
    if score.confidences is not None:
        header.append("NCE")
        entropies = [score.cross_entropy(name) for name in speakers]
        known = [value for value in entropies if value is not None]
        overall = [score.cross_entropy(), *(_spread(np.array(known)) if known else [None] * 3)]
        for row, entropy in zip([*rows, total, *footer], entropies + overall, strict=True):
            row.append("    n/a " if entropy is None else f"{rounded(entropy, 3):7.3f} ")
    yield from ("", "", "", _centred(TITLE, PAGE_WIDTH), "")
    yield from _boxed(system, header, rows if by_speaker else [], total, footer)
    yield from WORDLESS_NOTES if wordless else ()


def _values(counts: Counts, raw: bool) -> Sequence[float]:
    if raw:
        return counts
    of_words = [share(part, counts.words) if counts.words else part for part in counts[2:-1]]
    return [*counts[:2], *of_words, share(counts.sentence_errors, counts.sentences)]


def _cells(counts: Counts, raw: bool) -> Row:
    sentences, words, *errors = _values(counts, raw)
    cells = [f"{value:5} " if raw else f"{rounded(value):5.1f} " for value in errors]
    if not raw and not words:
        cells[:-1] = [f"{value:5}*" for value in errors[:-1]]
    return [f"{sentences:5}", f"{words:5}", *cells]


def _spread(values: np.ndarray) -> list[float]:
    mean = values.cumsum()[-1] / len(values)  # added one by one, to round as sclite does
    return [mean, values.std(ddof=1) if len(values) > 1 else 0, np.median(values)]


def _centred(text: str, width: int) -> str:
    return (" " * ((width - len(text)) // 2) + text).ljust(width)


def _boxed(title: str, header: Row, rows: list[Row], total: Row, footer: list[Row]) -> list[str]:
    needed = [max(map(len, cells)) for cells in zip(header, *rows, total, *footer, strict=True)]
    count = len(needed)
    spare = max(0, len(title) - sum(needed) - count + 1)
    added = np.diff([rounded(spare / count * column, 0) for column in range(count + 1)])
    widths = [width + int(more) for width, more in zip(needed, added, strict=True)]
    inner = sum(widths) + count - 1

    def joined(cells: Row, separators: str = SEPARATORS) -> str:
        return f"|{''.join(map(str.__add__, cells[:-1], separators, strict=False))}{cells[-1]}|"

    def line(row: Row, centre_name: bool = False) -> str:
        cells = [*map(_centred, row, needed, strict=True)]
        cells[0] = cells[0] if centre_name else row[0].ljust(needed[0])
        return joined([*map(_centred, cells, widths, strict=True)])

    rule = joined(["-" * width for width in widths], SEPARATORS.replace("|", "+").replace(" ", "-"))
    lines = [f",{'-' * inner}.", f"|{_centred(title, inner)}|", f"|{'-' * inner}|", line(header)]
    for row in rows:
        lines += [rule, line(row)]
    lines += [f"|{'=' * inner}|", line(total), f"|{'=' * inner}|"]
    lines += [*(line(row, centre_name=True) for row in footer), f"`{'-' * inner}'"]
    return [" " * ((PAGE_WIDTH - inner - 2) // 2) + text for text in lines]
