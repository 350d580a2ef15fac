"""sclite's reports, to the byte: the table by speaker (sys, raw), the details (dtl) and the
alignments (pra).

The headings are sclite's, misspelling included, because scripts look for them.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from lrkit.scoring.align import CORRECT, DELETION, INSERTION, SUBSTITUTION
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
SUBSTITUTIONS_NOTE = """\
* NOTE: The 'Substitution' words are those reference words
        for which the recognizer supplied an incorrect word."""
FALSELY_RECOGNIZED_NOTE = """\
* NOTE: The 'Falsely Recognized' words are those hypothesis words
        which the recognizer incorrectly substituted for a reference word."""
LINE_WIDTH = 1000
LABEL_WIDTH = len("REF:  ")
CONTINUED = b">> "
SENTENCES_AT_ONCE = 2000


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


def details(score: Score, system: str) -> Iterator[str]:
    yield from (f"DETAILED OVERALL REPORT FOR THE SYSTEM: {system}", "")
    yield from _totals(score)
    operations, ref, hyp = score.aligned.columns.values
    # Numbered in alphabetical order, words of equal frequency come out in that order.
    spellings = np.array(score.aligned.words, object)
    order = spellings.argsort()
    words, rank = spellings[order], order.argsort()
    swapped = operations == SUBSTITUTION
    replaced, replacing = rank[ref[swapped]], rank[hyp[swapped]]
    pairs, times = _by_frequency(replaced * len(words) + replacing)
    confusions = (words + " ==> ")[pairs // len(words)] + words[pairs % len(words)]
    yield from (*_ranking("CONFUSION PAIRS", confusions, times), "", "", "")
    for title, numbers, notes in (
        ("INSERTIONS", rank[hyp[operations == INSERTION]], ["", "", ""]),
        ("DELETIONS", rank[ref[operations == DELETION]], ["", "", ""]),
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


def alignments(score: Score, system: str) -> Iterator[str]:
    """Lines, or several at once."""
    speakers = score.aligned.by_speaker
    yield from ("", "", "\t\tDUMP OF SYSTEM ALIGNMENT STRUCTURE", "", f"System name:   {system}")
    yield from ("", "Speakers: ")
    yield from (f"   {number:2}:  {name}" for number, name in enumerate(speakers))
    yield ""
    entries = _entries(score, np.fromiter(chain.from_iterable(speakers.values()), np.int64))
    for number, (name, spoken) in enumerate(speakers.items()):
        yield f"Speaker sentences{number:4}:  {name}   #utts: {len(spoken)}"
        yield from islice(entries, len(spoken))
    yield ""


def _entries(score: Score, order: np.ndarray) -> Iterator[str]:
    aligned = score.aligned
    # sclite measures columns in bytes, and has capitals only for ASCII.
    words = [word.encode() for word in aligned.words]
    spellings = np.array([words, [word.upper() for word in words]], object)
    sizes = np.array([len(word) for word in words])
    for first in range(0, len(order), SENTENCES_AT_ONCE):
        chosen = order[first : first + SENTENCES_AT_ONCE]
        columns = aligned.columns.take(chosen)
        rows, offsets = _rows(columns.values, spellings, sizes)
        ref, hyp, marks = rows
        spans = pairwise(offsets[columns.bounds].tolist())
        tallies = aligned.tallies[chosen].tolist()
        for number, (index, (start, end), (c, s, d, i)) in enumerate(
            zip(chosen.tolist(), spans, tallies, strict=True)
        ):
            if 0 < end - start < LINE_WIDTH - LABEL_WIDTH:
                parts = ref[start:end], hyp[start:end], marks[start:end]
                body = b"REF:  %b\nHYP:  %b\nEval: %b\n" % parts
            else:
                edges = offsets[columns.bounds[number] : columns.bounds[number + 1] + 1]
                body = b"\n".join(_wrapped(rows, edges))
            name = aligned.ids[index]
            place = _place(score, name) if score.places else ""
            yield f"id: ({name})\n{place}Scores: (#C #S #D #I) {c} {s} {d} {i}\n{body.decode()}"


def _rows(
    columns: np.ndarray, spellings: np.ndarray, sizes: np.ndarray
) -> tuple[list[bytes], np.ndarray]:
    """The three rows of many sentences end to end, and where each column starts in them."""
    operations, ref, hyp = columns
    widths, wrong = np.maximum(sizes[ref], sizes[hyp]), operations != CORRECT
    offsets = np.concatenate([[0], (widths + 1).cumsum()])
    rows = []
    for side in ref, hyp:
        cells = spellings[wrong.astype(np.intp), side]
        short = np.flatnonzero(sizes[side] < widths)
        fills = np.where(wrong[short] & (side[short] == 0), b"*", b" ").tolist()
        padded = map(bytes.ljust, cells[short], widths[short].tolist(), fills, strict=True)
        cells[short] = np.fromiter(padded, object, len(short))
        rows.append(b" ".join(cells.tolist()) + b" ")
    marks = np.full(offsets[-1], ord(" "), np.uint8)
    marks[offsets[:-1][wrong]] = operations[wrong]
    return [*rows, marks.tobytes()], offsets


def _wrapped(rows: list[bytes], edges: np.ndarray) -> Iterator[bytes]:
    first, last, prefix = 0, len(edges) - 1, b""
    while first < last:
        full = int(edges.searchsorted(edges[first] + LINE_WIDTH - LABEL_WIDTH - len(prefix)))
        # sclite lets the last column overflow.
        stop = last if full >= last else max(full - 1, first + 1)
        yield b"".join(
            prefix + label + row[edges[first] : edges[stop]] + b"\n"
            for label, row in zip((b"REF:  ", b"HYP:  ", b"Eval: "), rows, strict=True)
        )
        first, prefix = stop, CONTINUED


def _place(score: Score, name: str) -> str:
    (recording, channel), labels = score.places[name], score.subsets.get(name)
    heading = f"Labels: <{','.join(labels)}>\n" if labels else ""
    return f"{heading}File: {recording}\nChannel: {channel}\n"
