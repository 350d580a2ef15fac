"""The tokens of a recogniser that goes on from another's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import some
from lrkit.core.log import log
from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import ModelDir
from lrkit.text.tokens import SPECIAL_TOKENS, WORD_START, Tokenizer


def choose_tokens(
    config: Config, texts: Sequence[str], init: Path | None
) -> tuple[Tokenizer, bool]:
    """The tokens, and whether they are those of `init`, kept on purpose and with none added."""
    start = ModelDir(init) if init and config.train.keep_tokens else None
    if not start or start.card.kind != "recognizer" or start.tokenizer.unit != config.tokens.unit:
        return Tokenizer.build(config.tokens, texts), False
    tokenizer = extended(start.tokenizer, texts, config.tokens.size)
    added = tokenizer.tokens[len(start.tokenizer) :]
    log.info("keeping the tokens of %s%s", init, f", and adding {some(added)}" * bool(added))
    return tokenizer, not added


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
