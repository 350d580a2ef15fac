"""The tokens of a recogniser that goes on from another's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import ModelDir
from lrkit.text.tokens import SPECIAL_TOKENS, WORD_START, Tokenizer


def tokens_to_keep(config: Config, init: Path | None) -> Tokenizer | None:
    """Those of `init`, if the config wants them and they are of its unit."""
    if not (
        config.train.keep_tokens and init and (start := ModelDir(init)).card.kind == "recognizer"
    ):
        return None
    return start.tokenizer if start.tokenizer.unit == config.tokens.unit else None


def missing_tokens(tokenizer: Tokenizer, texts: Sequence[str]) -> list[str]:
    """The words or else the characters that it lacks for `texts`, the commonest first.

    >>> missing_tokens(Tokenizer("char", [*SPECIAL_TOKENS, "a", "b"]), ["ab éé", "a"])
    ['é', '▁']
    """
    counts = Counter[str]()
    for text in texts:
        counts.update(text.split() if tokenizer.unit == "word" else text.replace(" ", WORD_START))
    lacking = counts.keys() - {*tokenizer.tokens, *SPECIAL_TOKENS}
    return sorted(lacking, key=lambda token: (-counts[token], token))


def extended(tokenizer: Tokenizer, texts: Sequence[str], most: int) -> Tokenizer:
    """With up to `most` more tokens after its own, whose ids stay."""
    more = sorted(missing_tokens(tokenizer, texts)[:most])
    return Tokenizer(tokenizer.unit, [*tokenizer.tokens, *more], tokenizer.piece_model)
