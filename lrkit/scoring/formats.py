"""Telling a transcript file's format, and reading it as text by utterance."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.data.tables import RepeatedKey, is_word, read_rows, read_table
from lrkit.scoring import timed
from lrkit.scoring.markup import Markup, Transcript, simplest
from lrkit.scoring.trn import read_trn

Format = Literal["text", "trn", "stm", "ctm"]
type Row = tuple[int, str, str]

SAMPLED_ROWS = 1000
NAME_IT = "name a trn, stm or ctm file by its format, or give --ref-format and --hyp-format"
HEADER = re.compile(
    r"(utt|utterance|file|clip|video|audio|segment|sample)? ?(id|name|path|key)? "
    r"(text|transcript(ion)?|sentence|words|label|ref(erence)?|hyp(othesis)?|pred(iction)?)s?",
    re.IGNORECASE,
)
IN_CSV = re.compile(r'[,;|]|^"')


@dataclass(frozen=True)
class Reading:
    """How to read the files. Without a format, each file's name gives it."""

    reference: Format | None = None
    hypotheses: Format | None = None
    markup: Markup = "all"


BY_NAME = Reading()


def format_of(path: Path) -> Format:
    """
    >>> [format_of(Path(name)) for name in ("ref.wrd.trn", "ctm", "stm.filt", "hyp.txt")]
    ['trn', 'ctm', 'stm', 'text']
    """
    parts = reversed(path.name.lower().split("."))
    return next((known for part in parts for known in get_args(Format) if part == known), "text")


def read_untimed(
    path: Path, given: Format | None, markup: Markup, ids: Container[str] = ()
) -> Mapping[str, Transcript]:
    """Unless its format is `given`, Kaldi text must look like it, or have the known `ids`."""
    if (given or format_of(path)) == "trn":
        return read_trn(path, markup)
    rows = list(islice(read_rows(path), SAMPLED_ROWS))
    header = rows.pop(0) if rows and _is_header(rows[0], ids) else None
    if rows and not given and (cause := _other_layout(rows, ids)):
        raise LrkitError(
            f"{path}: {cause}. Each line must be an id, a space or tab, and the words; "
            "if that is so, say it with --ref-format text and --hyp-format text"
        )
    try:
        table = read_table(path)
    except RepeatedKey as error:
        raise LrkitError(
            f"{error}; each line must start with its own id, or else {NAME_IT}"
        ) from None
    if header:
        log.info("%s: taking line %d as a header", path, header[0])
        del table[header[1]]
    return table


def _is_header(row: Row, ids: Container[str]) -> bool:
    _, key, text = row
    return (
        key not in ids
        and not IN_CSV.search(key)
        and bool(HEADER.fullmatch(re.sub(r"[\W_]+", " ", f"{key} {text}").strip()))
    )


def _other_layout(rows: list[Row], ids: Container[str]) -> str | None:
    """Why the rows seem to be something else, which would be scored as if it were words."""

    def most(test: Callable[[str, str], object]) -> bool:
        return 2 * sum(bool(test(key, text)) for _, key, text in rows) > len(rows)

    (number, key, _), rest = rows[0], rows[1:]
    if all(key not in ids and text.endswith(")") for _, key, text in rows):
        return f"it looks like trn; {NAME_IT}"
    if most(
        lambda key, text: (key not in ids and IN_CSV.search(key)) or text.startswith((*",;|",))
    ):
        return "it looks like CSV, with commas or the like between columns"
    if most(lambda _, text: re.fullmatch(r'"[^"]*"', text)) and len(rows) > 1:
        return "its transcripts are in quotation marks, as in CSV"
    if most(lambda _, text: re.fullmatch(r"[^\t]+(\t[^\t]+){1,9}", text)) and (
        len({text.count("\t") for _, _, text in rows if text}) == 1
        and any(" " in text for _, _, text in rows)
    ):
        return "it has more than two columns"
    if most(lambda key, _: key not in ids and is_word(key)) and any(
        len(key) > 1 for _, key, _ in rows
    ):
        return f"its lines seem to have no ids, as they start with words such as '{key}'"
    numbered = rest and all(re.search(r"\d", other) for _, other, _ in rest)
    if numbered and key not in ids and (is_word(key) or key.startswith("#")):
        return f"line {number} seems to be a header or title; delete it"
    return None


def read_timed(
    path: Path, markup: Markup, segments: list[timed.Segment] | None
) -> tuple[Mapping[str, Transcript], Mapping[str, list[tuple[str, float]]] | None]:
    channels = timed.read_ctm(path, markup, fold_case=segments is not None)
    try:
        if segments is None:
            utterances = timed.words_by_recording(channels)
        else:
            utterances = timed.words_by_segment(segments, channels)
    except LrkitError as error:
        raise LrkitError(f"{path}: {error}") from None
    heard = {name: simplest([word.item for word in words]) for name, words in utterances.items()}
    return heard, timed.rated_words(path, utterances)
