"""A score as text: sclite's sys, raw, pra and dtl reports, and Kaldi's %WER line."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len

from lrkit.scoring.align import CORRECT, DELETION, INSERTION, SUBSTITUTION
from lrkit.scoring.score import RANKED, Counts, Score, count, percent

ERROR_COLUMNS = "Corr    Sub    Del    Ins    Err  S.Err"
SHOWN_SPEAKERS = 40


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
    clips, tops = len(score.sentences), () if score.candidates is None else (1, RANKED)
    return [
        f"%ACC top-{top} {percent(right, clips):.2f} [ {right} / {clips} ]"
        for top, right in zip(tops, map(score.among_best, tops), strict=True)
    ]


def overview(score: Score, system: str, seed: int = 0) -> list[str]:
    """For a terminal, where a row for each of many speakers would bury the result."""
    table = summary(score, system, by_speaker=len(score.by_speaker) <= SHOWN_SPEAKERS)
    return [*table, "", headline(score, seed), *subset_lines(score, seed), *accuracy_lines(score)]


def summary(score: Score, system: str, raw: bool = False, by_speaker: bool = True) -> Iterator[str]:
    """The table by speaker, in percentages (sys) or counts (raw)."""
    values = _counts if raw else _percentages
    speakers = {name: values(count(spoken)) for name, spoken in score.by_speaker.items()}
    spec = "d" if raw else ".1f"
    rows = [(name, *_cells(row, "d", spec)) for name, row in speakers.items() if by_speaker]
    total = ("Sum" if raw else "Sum/Avg", *_cells(values(score.total), "d", spec))
    spread: list[tuple[str, Callable[[Sequence[float]], float]]] = [
        ("Mean", statistics.fmean),
        ("S.D.", lambda column: statistics.stdev(column) if len(column) > 1 else 0),
        ("Median", statistics.median),
    ]
    columns = list(zip(*speakers.values(), strict=True))
    footer = [(name, *_cells([f(c) for c in columns], ".1f", ".1f")) for name, f in spread]
    header = ("SPKR", "# Snt # Wrd", ERROR_COLUMNS)
    widths = [max(map(len, cells)) for cells in zip(header, *rows, total, *footer, strict=True)]
    widths[0] += max(0, len(system) - sum(widths) - 6)
    inner = sum(widths) + 8

    def line(name: str, sizes: str, errors: str) -> str:
        return f"| {name:<{widths[0]}} | {sizes:>{widths[1]}} | {errors:>{widths[2]}} |"

    table = [f",{'-' * inner}.", f"|{system:^{inner}}|", f"|{'-' * inner}|", line(*header)]
    for row in rows:
        table += [f"|{'+'.join('-' * (width + 2) for width in widths)}|", line(*row)]
    table += [f"|{'=' * inner}|", line(*total), f"|{'=' * inner}|"]
    table += [line(name.center(widths[0]), *cells) for name, *cells in footer]
    for text in ("SYSTEM SUMMARY PERCENTAGES by SPEAKER", "", *table, f"`{'-' * inner}'"):
        yield (" " * ((80 - len(text)) // 2) + text).rstrip()


def _counts(counts: Counts) -> Sequence[float]:
    return counts


def _percentages(counts: Counts) -> Sequence[float]:
    of_words = [percent(part, counts.words) for part in counts[2:-1]]
    return [*counts[:2], *of_words, percent(counts.sentence_errors, counts.sentences)]


def _cells(row: Sequence[float], size_spec: str, error_spec: str) -> tuple[str, str]:
    def shown(value: float, spec: str) -> str:
        # sclite rounds halves up, Python to even.
        return format(value if spec == "d" else int(value * 10 + 0.5) / 10, spec)

    sizes = f"{shown(row[0], size_spec):>4} {shown(row[1], size_spec):>6}"
    return sizes, " ".join(f"{shown(value, error_spec):>6}" for value in row[2:]).removeprefix(" ")


def alignments(score: Score, system: str) -> Iterator[str]:
    """Every sentence, with errors in capitals and gaps as stars (pra)."""
    yield from ("", "", "\t\tDUMP OF SYSTEM ALIGNMENT STRUCTURE", "", f"System name:   {system}")
    yield from ("", "Speakers: ")
    yield from (f"{number:5}:  {name}" for number, name in enumerate(score.by_speaker))
    yield ""
    for number, (name, spoken) in enumerate(score.by_speaker.items()):
        yield f"Speaker sentences {number:3}:  {name}   #utts: {len(spoken)}"
        for sentence in spoken:
            tally = map(sentence.operations.count, (CORRECT, SUBSTITUTION, DELETION, INSERTION))
            yield f"id: ({sentence.id})"
            yield f"Scores: (#C #S #D #I) {' '.join(map(str, tally))}"
            columns = [_column(*column) for column in sentence.columns()]
            for row, label in enumerate(("REF:  ", "HYP:  ", "Eval: ")):
                yield label + "".join(column[row] for column in columns)
            yield ""


def _column(operation: str, said: str, heard: str) -> list[str]:
    if operation == CORRECT:
        return [f"{said} ", f"{heard} ", " " * (cell_len(said) + 1)]
    said, heard = said.upper(), heard.upper()
    width = max(cell_len(said), cell_len(heard))
    cells = said or "*" * width, heard or "*" * width, operation
    return [cell + " " * (width + 1 - cell_len(cell)) for cell in cells]


def details(score: Score, system: str) -> Iterator[str]:
    """Totals, then the confusions and the words in error by frequency (dtl)."""
    total = score.total

    def share(label: str, width: int, part: int, whole: int) -> str:
        return f"{label:<{width}}{percent(part, whole):6.1f}%   ({part:4})"

    yield from (f"DETAILED OVERALL REPORT FOR THE SYSTEM: {system}", "")
    yield from ("SENTENCE RECOGNITION PERFORMANCE", "", f" sentences{total.sentences:44}")
    yield from (share(" with errors", 39, total.sentence_errors, total.sentences), "")
    for operation, name in ("S", "substitutions"), ("D", "deletions"), ("I", "insertions"):
        having = sum(operation in sentence.operations for sentence in score.sentences)
        yield share(f"   with {name}", 39, having, total.sentences)
    yield from ("", "", "WORD RECOGNITION PERFORMANCE", "")
    for name, part in (
        ("Total Error", total.errors),
        ("Correct", total.correct),
        ("Substitution", total.substitutions),
        ("Deletions", total.deletions),
        ("Insertions", total.insertions),
    ):
        yield share(f"Percent {name:<18}=", 28, part, total.words)
    yield from (f"Percent Word Accuracy     = {100 - total.error_rate:6.1f}%", "", "")
    aligned = total.words + total.insertions
    for name, size in (
        ("Ref.", total.words),
        ("Hyp.", aligned - total.deletions),
        ("Aligned", aligned),
    ):
        yield f"{name + ' words':<26}=           ({size:4})"
    wrong = [c for s in score.sentences if s.errors for c in s.columns() if c[0] != CORRECT]
    swaps = [(said, heard) for operation, said, heard in wrong if operation == SUBSTITUTION]
    yield from _ranking("CONFUSION PAIRS", [f"{said} ==> {heard}" for said, heard in swaps])
    yield from _ranking("INSERTIONS", [heard for _, said, heard in wrong if not said])
    yield from _ranking("DELETIONS", [said for _, said, heard in wrong if not heard])
    yield from _ranking("SUBSTITUTIONS", [said for said, _ in swaps])
    yield from _ranking("FALSELY RECOGNIZED", [heard for _, heard in swaps])


def _ranking(title: str, items: list[str]) -> Iterator[str]:
    ranked = sorted(Counter(items).items(), key=lambda item: (-item[1], item[0]))
    yield from ("", f"{title:<33}Total                 ({len(ranked)})")
    yield from (f"{'':33}With >=  1 occurrences ({len(ranked)})", "")
    for rank, (item, times) in enumerate(ranked, 1):
        yield f"{rank:4}: {times:4}  ->  {item}"
    yield from ("     -------", f"{len(items):10}", "")
