"""sclite's trn format: an utterance's words, and then its id in brackets."""

from collections.abc import Iterator
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.core.invisible import visible
from lrkit.scoring.markup import SIGNS, Markup, Transcript, parse


def records(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a trn, stm or ctm file, without its comments."""
    lines = ((number, visible(line).strip()) for number, line in read_lines(path))
    return (record for record in lines if record[1] and not record[1].startswith(";;"))


def parse_at(path: Path, number: int, text: str, markup: Markup) -> Transcript:
    try:
        return parse(text, markup)
    except LrkitError as error:
        raise LrkitError(f"{path}:{number}: {error}") from None


def read_trn(path: Path, markup: Markup) -> dict[str, Transcript]:
    transcripts: dict[str, Transcript] = {}
    for number, line in records(path):
        text, bracket, rest = line.rpartition("(")
        if not (bracket and rest.endswith(")") and (name := rest[:-1].strip())):
            raise LrkitError(
                f"{path}:{number}: a trn line ends with its id, as in `set red (s1-a)`"
            )
        transcript = parse_at(path, number, text, markup) if SIGNS.search(text) else text.strip()
        if transcripts.setdefault(name, transcript) != transcript:
            raise LrkitError(f"{path}:{number}: {name} occurs twice, with different words")
    return transcripts
