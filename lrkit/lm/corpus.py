"""Text for language models: a data directory's transcripts, or one sentence on each line."""

from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.core.log import log
from lrkit.data.tables import read_table
from lrkit.text.normalize import TextSettings


def text_file(path: Path) -> Path:
    """A data directory stands for its transcripts."""
    return path / "text" if path.is_dir() else path


def read_sentences(path: Path, rule: TextSettings, ids: bool | None = None) -> list[str]:
    """Normalised sentences. Unless `ids` says, lines start with an id in a file named `text`."""
    if path.is_dir():
        path, ids = text_file(path), True
    if ids is None:
        ids = path.name == "text"
        log.info("%s: read as %s", path, "an id and a sentence a line" if ids else "plain text")
    lines = list(read_table(path).values()) if ids else [line for _, line in read_lines(path)]
    if any("<s>" in line or "</s>" in line for line in map(str.lower, lines)):
        raise LrkitError(f"{path}: remove the <s> and </s> markers; lrkit adds its own")
    sentences = [sentence for line in lines if (sentence := rule.normalize(line))]
    if not sentences:
        raise LrkitError(f"{path}: there are no words in it")
    return sentences
