"""Lip reading from raw video to a scored transcript."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError

if TYPE_CHECKING:
    from lrkit.data.directory import Segment, TimedWord, Utterance
    from lrkit.decoding.word_times import SpokenWord
    from lrkit.kws.search import Hit, KeywordSearch
    from lrkit.scoring.score import Counts, Score, score
    from lrkit.transcribe.reader import LipReader
    from lrkit.transcribe.result import Stretch, Transcription

__all__ = [
    "Counts", "Hit", "KeywordSearch", "LipReader", "LrkitError", "Score", "Segment", "SpokenWord",
    "Stretch", "TimedWord", "Transcription", "Utterance", "load_model", "read_data_dir", "score",
    "write_data_dir",
]  # fmt: skip

_HOMES = {
    "data.directory": ("Segment", "TimedWord", "Utterance"),
    "kws.search": ("Hit", "KeywordSearch"),
    "transcribe.reader": ("LipReader",),
    "decoding.word_times": ("SpokenWord",),
    "transcribe.result": ("Stretch", "Transcription"),
    "scoring.score": ("Counts", "Score", "score"),
}

if not TYPE_CHECKING:  # a type checker would take any name to exist

    def __getattr__(name: str) -> object:
        """Modules are loaded on first use, so that `import lrkit` loads neither torch nor NumPy."""
        for module, names in _HOMES.items():
            if name in names:
                with in_bulk():
                    return getattr(import_module(f"lrkit.{module}"), name)
        raise AttributeError(f"module 'lrkit' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


def load_model(
    directory: str | PathLike[str],
    *,
    lm: str | PathLike[str] | None = None,
    grammar: str | PathLike[str] | None = None,
    second_lm: str | PathLike[str] | None = None,
    lexicon: str | PathLike[str] | None = None,
    hot_words: Sequence[str] = (),
    min_confidence: float | None = None,
    device: str = "auto",
    landmark_model: str | PathLike[str] | None = None,
) -> LipReader:
    """Load a trained recogniser with the decoding set-up that is stored in it.

    `directory` may also be a Hugging Face repository's id, as a string.

    Giving `lm` (a file, an LSTM LM's directory or "none"), `second_lm` or `grammar` replaces that
    set-up. A `lexicon` file and `hot_words` add to it.

    Utterances below `min_confidence` (by default 0.45) are marked as unsure, and left out of the
    transcript.
    """
    with in_bulk():  # torch loads a third faster
        from lrkit.transcribe.reader import LipReader

    return LipReader(
        directory,
        lm=lm,
        grammar=grammar,
        second_lm=second_lm,
        lexicon=lexicon,
        hot_words=hot_words,
        min_confidence=min_confidence,
        device=device,
        landmark_model=landmark_model,
    )


def read_data_dir(directory: str | PathLike[str]) -> list[Utterance]:
    """The utterances of a Kaldi-style data directory, in the order of their ids."""
    from lrkit.data.directory import read_data_dir

    return read_data_dir(Path(directory))


def write_data_dir(directory: str | PathLike[str], utterances: Iterable[Utterance]) -> None:
    """Write or replace a data directory's tables. Utterances that they cannot hold are refused."""
    from lrkit.data.directory import check_utterances, write_data_dir

    listed = list(utterances)
    check_utterances(Path(directory), listed)
    write_data_dir(Path(directory), listed)
