"""Text for language models: a data directory's transcripts, or one sentence on each line."""

import re
from itertools import islice
from operator import itemgetter
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.core.log import log
from lrkit.data.tables import is_word, read_rows, read_table
from lrkit.lm.numbered_text import NumberedText
from lrkit.text.normalize import TextSettings

SAMPLED_LINES = 1000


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
        _require_layout(path, ids)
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


def _require_layout(path: Path, ids: bool) -> None:
    """The name may mislead, so that ids would become words, or first words be lost."""
    rows = [(key, rest) for _, key, rest in islice(read_rows(path), SAMPLED_LINES)]
    words = sum(len(key) > 1 and is_word(key) for key, _ in rows)
    if ids and 2 * words > len(rows) and not path.with_name("utt2spk").exists():
        raise LrkitError(
            f"{path}: a file of this name has an id on each line, but '{rows[0][0]}' and others "
            "look like words; rename it, or give --no-ids or --ids"
        )
    numbered = {key for key, rest in rows if re.search(r"\d", key) and not re.search(r"\d", rest)}
    if not ids and len(numbered) > max(0.7 * len(rows), 1):
        raise LrkitError(
            f"{path}: its lines seem to start with ids, such as '{min(numbered)}'; "
            "remove them, or give --ids or --no-ids"
        )
