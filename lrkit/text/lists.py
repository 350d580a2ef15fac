"""Lists as people type them, with an entry on each line: lexicons, keywords and grammars."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines, visible
from lrkit.core.log import log

type Line = tuple[int, str]

COMMENT = re.compile(r"^(?:;;|//|#\S*\s|#+$).*|\s#(?:\s|$).*")
UNDERLINE = re.compile(r"[-=_*~]{3,}")
MARKER = re.compile(r"(?:[-*+–—]\s|[•·◦▪●]|\(?\d+[.):](?!\d))\s*(?=\S)")
ROW_NUMBER = re.compile(r"(\d{1,9})[\s,;]+(.+)")
SEPARATOR = r"(?:[;|，、；،]|(?<!\d),|,(?!\d))"
"""Of entries or columns. The comma in 1,000 is none."""
SECTION = re.compile(r"[^\W\d]{3,}:")
TITLE = re.compile(
    r"\b(?:(?:key|hot)[ _-]?words?|word[ _-]?list|list of \w+|search terms?|lexicon|vocab(?:ulary)?"
    r"|dictionary|grammar)\b"
)
HEADING = re.compile(
    r"\b(?:(?:word|term|phrase|command|sentence|pattern|pronunciation|phoneme|phone|spelling)s?"
    r"|entry|entries|query|queries|list|count|frequency)\b"
)
"""These are ordinary words too, so a line that has one is a title only on other evidence."""


def read_entries(path: Path, most_bytes: float = math.inf) -> list[Line]:
    """The numbered lines, without comments, titles, bullets and numbering."""
    lines = [
        (number, entry)
        for number, line in read_lines(path, most_bytes)
        if (entry := COMMENT.sub("", visible(line).strip()).strip())
        and not SECTION.fullmatch(entry)
    ]
    while len(lines) > 1 and _is_title(path, lines):
        log.warning("%s:%d: taking '%s' as a title; an entry like it belongs further down",
                    path, *lines.pop(0))  # fmt: skip
    return _unnumbered([line for line in lines if not UNDERLINE.fullmatch(line[1])])


def _is_title(path: Path, lines: Sequence[Line]) -> bool:
    (number, first), (next_number, second) = lines[:2]
    others, name = [line for _, line in lines[1:1000]], first.lower().strip("#*\"',;[] ")
    if UNDERLINE.fullmatch(second) or SECTION.fullmatch(first.split()[-1]):
        return True
    if not MARKER.match(first) and len(others) > 1 and all(map(MARKER.match, others)):
        return True
    columns = [column.strip('" ') for column in re.split(r"[\t,;]|  +", name)]
    if len(columns) == 1 and re.search("pronunciation|phoneme|spelling", name):
        columns = name.split()
    if len(columns) > 1 and all(HEADING.fullmatch(c) or TITLE.fullmatch(c) for c in columns):
        return True
    if len(first.split()) > 1 and not words_after_first(first) and len(second.split()) > 1:
        return False  # a word and its phonemes
    capital = first != first.lower() and all(line == line.lower() for line in others)
    gap = next_number > number + 1
    if TITLE.fullmatch(name) or (TITLE.search(name) and (capital or gap)):
        return True
    if HEADING.fullmatch(name) and capital:
        return True
    if TITLE.search(name) or HEADING.search(name) or (capital and gap):
        log.warning("%s:%d: taking '%s' as an entry; if it is a title, put '# ' before it",
                    path, number, first)  # fmt: skip
    return False


def _unnumbered(lines: list[Line]) -> list[Line]:
    """In a list that has few of them, a dash or a number is an entry, as in `1 W AH1 N`."""
    marks = [MARKER.match(line) for _, line in lines]
    if 2 * sum(map(bool, marks)) >= len(lines):
        return [
            (n, line[m.end() :] if m else line) for (n, line), m in zip(lines, marks, strict=True)
        ]
    rows = [row for _, line in lines if (row := ROW_NUMBER.fullmatch(line))]
    counted = len(rows) == len(lines) > 1 and all(
        int(row[1]) == place for place, row in enumerate(rows, int(rows[0][1]))
    )
    if counted and any(re.match(r"[^\W\d]{3}", row[2]) for row in rows):
        return [(number, row[2]) for (number, _), row in zip(lines, rows, strict=True)]
    return lines


def words_after_first(line: str, letters: int = 3) -> list[str]:
    """Those that can be neither the phonemes nor the spelling of the line's first word.

    >>> words_after_first("bin blue at"), words_after_first("other ▁o ther")
    (['blue'], [])
    """
    first, *rest = line.lower().split()
    found = [w for w in rest if len(w) >= letters and w.isalpha() and w not in first]
    return [word for word in found if word.isascii() == first.isascii()]


def first_word(path: Path, number: int, line: str) -> str:
    """Of a lexicon's line, on which no comma or the like may follow it."""
    if found := re.match(rf"\S*\w[^\w\s]*\s*({SEPARATOR})\s*[^\s,;]", line[:200]):
        raise LrkitError(
            f"{path}:{number}: '{found[1]}' separates entries or columns in '{line[:60]}'; "
            "put one word on each line, and only spaces or tabs after it"
        )
    return line.split(maxsplit=1)[0]


def several_entries(phrase: str) -> str | None:
    """Why a keyword or hot word could be a list of them, if it could.

    >>> several_entries("blue, soon"), several_entries("1,000 miles,")
    ("',' could separate several entries in 'blue, soon'", None)
    """
    found = re.search(rf"\w[^\w\t]{{0,9}}?({SEPARATOR}|\t|:\s|(?<!\d)/)\W*\w", phrase)
    return found and f"{found[1]!r} could separate several entries in '{phrase[:60]}'"


def read_phrases(path: Path, most_bytes: float = math.inf) -> list[str]:
    """A word or phrase on each line."""
    lines = read_entries(path, most_bytes)
    for number, line in lines:
        if cause := several_entries(line):
            raise LrkitError(
                f"{path}:{number}: {cause}; put one on each line, with only spaces inside a phrase"
            )
    return [line for _, line in lines]
