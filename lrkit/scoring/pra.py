"""sclite's pra report: every alignment, with errors in capitals and gaps as stars."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise

import numpy as np

from lrkit.scoring.align import CORRECT
from lrkit.scoring.score import Score

LINE_WIDTH = 1000
LABEL_WIDTH = len("REF:  ")
CONTINUED = b">> "
SENTENCES_AT_ONCE = 2000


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
        said, heard, marks = rows
        spans = pairwise(offsets[columns.bounds].tolist())
        tallies = aligned.tallies[chosen].tolist()
        for number, (index, (start, end), (c, s, d, i)) in enumerate(
            zip(chosen.tolist(), spans, tallies, strict=True)
        ):
            if 0 < end - start < LINE_WIDTH - LABEL_WIDTH:
                parts = said[start:end], heard[start:end], marks[start:end]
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
    operations, said, heard = columns
    widths, wrong = np.maximum(sizes[said], sizes[heard]), operations != CORRECT
    offsets = np.concatenate([[0], (widths + 1).cumsum()])
    rows = []
    for side in said, heard:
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
