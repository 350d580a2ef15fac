"""An n-gram of words or of tokens: opening its file, with KenLM where that is installed."""

import bz2
import codecs
import gzip
import lzma
import math
import mmap
import os
import re
import shlex
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from io import TextIOWrapper
from itertools import dropwhile, islice, repeat, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.lm.arpa_reader import ArpaModel
from lrkit.text.normalize import spaced
from lrkit.text.tokens import WORD_START

LOG_10 = math.log(10)
MIN_COVERAGE = 0.2
"""An LM must know this share of a model's commonest words to be of the same language and units."""
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
BINARY_MARK = b"mmap lm "
HEAD_BYTES = 1_000_000
EDITED = re.compile(rb"\A\xef\xbb\xbf|\\(data\\|1-grams:)([ \t]|\r[^\n])")
"""What editors leave and KenLM refuses: a byte order mark, spaces or a bare CR at a line's end."""
MARKERS = {b"<s>", b"</s>", b"<unk>", b"<UNK>"}
GET_KENLM = f"run `bash utils/kenlm.sh {shlex.quote(sys.executable)}` in lrkit's source"


class KenlmModel:
    """KenLM, with the interface of `ArpaModel`."""

    def __init__(self, path: Path):
        import kenlm

        config = kenlm.Config()
        config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        try:
            self._model, self._new_context = kenlm.Model(os.fsencode(path), config), kenlm.State
        except (OSError, UnicodeDecodeError) as error:
            said = str(error).rpartition("Exception")[2]
            raise ValueError(re.sub(r"^ because `.*?'\.", "", said).strip(" .)")[:300]) from None

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def start(self) -> Any:
        context = self._new_context()
        self._model.BeginSentenceWrite(context)
        return context

    def no_context(self) -> Any:
        context = self._new_context()
        self._model.NullContextWrite(context)
        return context

    def score(self, context: Any, word: str) -> tuple[float, Any]:
        after = self._new_context()
        return self._model.BaseScore(context, word, after), after

    def scores(self, contexts: Iterable[Any], words: Sequence[str]) -> np.ndarray:
        asked = map(self._model.BaseScore, contexts, words, repeat(self._new_context()))
        return np.fromiter(asked, float, len(words))

    def contexts_after(self, contexts: Iterable[Any], words: Sequence[str]) -> list[Any]:
        after = [self._new_context() for _ in words]
        list(map(self._model.BaseScore, contexts, words, after, strict=True))
        return after


def _read_model(file: Path) -> KenlmModel | ArpaModel:
    with suppress(ImportError):
        return KenlmModel(file)
    if _is_binary(file):
        raise ValueError(f"a binary LM needs KenLM. Use its ARPA file, or {GET_KENLM}")
    return ArpaModel(file)


class Ngram:
    """An ARPA file, compressed or not, or a KenLM binary. Scores are natural logarithms."""

    def __init__(self, path: Path):
        if not path.is_file():
            raise LrkitError(f"{path}: no such LM; `lrkit lm ngram` (stage 5) makes one")
        self.path = path
        with _plain_file(path) as file:
            try:
                self._model = _read_model(file)
            except ValueError as error:
                raise LrkitError(f"{path}: cannot read it as an LM: {error}") from None
            if file != path:
                self.vocabulary = _read_vocabulary(file)

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def start(self) -> Any:
        return self._model.start()

    def no_context(self) -> Any:
        return self._model.no_context()

    def score(self, context: Any, word: str) -> tuple[float, Any]:
        """The word's score, and the context after it."""
        score, after = self._model.score(context, word)
        return LOG_10 * score, after

    def scores(self, contexts: Iterable[Any], words: Sequence[str]) -> np.ndarray:
        return LOG_10 * self._model.scores(contexts, words)

    def contexts_after(self, contexts: Iterable[Any], words: Sequence[str]) -> list[Any]:
        return self._model.contexts_after(contexts, words)

    @cached_property
    def vocabulary(self) -> list[str]:
        return _read_vocabulary(self.path)

    def counts_tokens(self, tokens: Iterable[str]) -> bool:
        """Whether it is an n-gram of such characters or subwords, and not of words."""
        return any(WORD_START in token and token in self for token in tokens)

    def matching_spaces(self, words: Sequence[str]) -> Callable[[str], str]:
        """Puts spaces round Chinese characters, unless the LM knows longer words of them."""
        longer = (word for word in words if len(spaced(word).split()) > 1)
        return str if any(word in self for word in longer) else spaced

    def matching_case(self, words: Sequence[str], common: bool = True) -> Callable[[str], str]:
        """The change of letter case under which the LM knows most of `words`."""
        changes: list[Callable[[str], str]] = [str, str.lower, str.upper]
        known = [sum(change(word) in self for word in words) for change in changes]
        if common and max(known) < MIN_COVERAGE * len(words):
            raise LrkitError(
                f"{self.path}: it knows only {max(known)} of the model's {len(words)} commonest "
                f"words ({some(words)}); it must be an LM of words in the same language"
            )
        return changes[known.index(max(known))]


def _first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _is_binary(path: Path) -> bool:
    return _first_bytes(path, len(BINARY_MARK)) == BINARY_MARK


@contextmanager
def _plain_file(path: Path) -> Iterator[Path]:
    """The file, or an unpacked and tidy copy. KenLM unpacks only what it was built to."""
    unpacker = OPENERS.get(_first_bytes(path, 2))
    with TemporaryDirectory() as folder:
        plain = Path(folder, "lm")
        try:
            with (unpacker or open)(path, "rb") as source:
                head = source.read(HEAD_BYTES)
                binary = head.startswith(BINARY_MARK)
                # A reader would load a first line of any length, to quote it.
                if not binary and b"\\data\\" not in head and len(head) in (0, HEAD_BYTES):
                    raise LrkitError(f"{path}: not an LM; an ARPA file starts with \\data\\")
                source.seek(len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
                if not binary and EDITED.search(head):
                    _write_tidy(source, plain)
                elif unpacker:
                    with plain.open("wb") as out:
                        shutil.copyfileobj(source, out)
                else:
                    plain = path
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            where = f" into {Path(folder).parent}" if plain.exists() else ""
            raise LrkitError(f"{path}: cannot read it{where}: {error}") from None
        yield plain


def _write_tidy(source: BinaryIO, path: Path) -> None:
    # Latin-1 keeps each word's bytes as they are.
    with TextIOWrapper(source, "latin-1") as text, path.open("w", encoding="latin-1") as out:
        lines = filter(None, (line.strip(" \t\n") for line in text))
        out.writelines(f"\n{line}\n" if line[0] == "\\" else f"{line}\n" for line in lines)


def _read_vocabulary(path: Path) -> list[str]:
    """Of a plain file that has been read as an LM. `build_binary -v` leaves the words out."""
    words = _words_of_binary(path) if _is_binary(path) else _words_of_arpa(path)
    return sorted({word.decode(errors="replace") for word in words if word not in MARKERS})


def _words_of_arpa(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        rest = islice(dropwhile(lambda line: line.strip() != b"\\1-grams:", file), 1, None)
        rows = map(bytes.split, takewhile(lambda line: not line.startswith(b"\\"), rest))
        return [fields[1] for fields in rows if len(fields) > 1]


def _words_of_binary(path: Path) -> list[bytes]:
    """They end the file, <unk> first, each with a zero after it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"<unk>\0")
        return content[start:].split(b"\0")[:-1] if start >= 0 else []
