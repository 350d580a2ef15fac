"""Lip reading from raw video to a scored transcript."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

from lrkit.core.errors import LrkitError

if TYPE_CHECKING:
    from lrkit.inference.reader import LipReader

__all__ = ["LrkitError", "load_model"]


def load_model(
    directory: str | PathLike[str],
    *,
    lm: str | PathLike[str] | None = None,
    grammar: str | PathLike[str] | None = None,
    second_lm: str | PathLike[str] | None = None,
    lexicon: str | PathLike[str] | None = None,
    hot_words: Sequence[str] = (),
    device: str = "auto",
    landmark_model: str | PathLike[str] | None = None,
) -> "LipReader":
    """Load a trained recogniser with the decoding set-up that is stored in it.

    Giving `lm` (a file, an LSTM LM's directory or "none"), `second_lm` or `grammar` replaces that
    set-up. A `lexicon` file and `hot_words` add to it.
    """
    from lrkit.inference.reader import LipReader  # so that `import lrkit` does not load torch

    return LipReader(
        directory,
        lm=lm,
        grammar=grammar,
        second_lm=second_lm,
        lexicon=lexicon,
        hot_words=hot_words,
        device=device,
        landmark_model=landmark_model,
    )
