"""Text for language models: a data directory's transcripts, or one sentence on each line."""

import re
from operator import itemgetter
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.core.log import log
from lrkit.data.tables import read_table
from lrkit.lm.numbered_text import NumberedText
from lrkit.text.normalize import TextSettings


def text_file(path: Path) -> Path:
    """A data directory stands for its transcripts."""
    return path / "text" if path.is_dir() else path


def read_sentences(path: Path, rule: TextSettings, ids: bool | None = None) -> list[str]:
    return read_corpus(path, rule, ids).sentences()


def read_corpus(path: Path, rule: TextSettings, ids: bool | None = None) -> NumberedText:
    """Normalised sentences. Unless `ids` says, lines start with an id in a file named `text`."""
    if path.is_dir():
        path, ids = text_file(path), True
    if ids is None:
        ids = path.name == "text"
        log.info("%s: read as %s", path, "an id and a sentence a line" if ids else "plain text")
    raw = NumberedText.of(
        read_table(path).values() if ids else map(itemgetter(1), read_lines(path))
    )
    if re.search("</?s>", " ".join(raw.vocabulary).lower()):
        raise LrkitError(f"{path}: remove the <s> and </s> markers; lrkit adds its own")
    text = raw.respelled(rule.normalize)
    if not len(text.stream):
        raise LrkitError(f"{path}: there are no words in it")
    if wordless := raw.sentence_count - text.sentence_count:
        log.info("%s: leaving out the lines that have no words: %d", path, wordless)
    return text
