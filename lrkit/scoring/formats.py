"""Telling a transcript file's format, and reading it as text by utterance."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.data.tables import RepeatedKey, read_table
from lrkit.scoring import timed
from lrkit.scoring.markup import Markup, Transcript, simplest
from lrkit.scoring.trn import read_trn

Format = Literal["text", "trn", "stm", "ctm"]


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


def read_untimed(path: Path, form: Format, markup: Markup) -> Mapping[str, Transcript]:
    if form == "trn":
        return read_trn(path, markup)
    advice = "name a trn, stm or ctm file by its format, or give --ref-format and --hyp-format"
    try:
        table = read_table(path)
    except RepeatedKey as error:
        raise LrkitError(f"{error}; it is read as Kaldi text: {advice}") from None
    if table and all(text.endswith(")") for text in table.values()):
        log.warning("%s is read as Kaldi text but looks like trn; %s", path, advice)
    return table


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
