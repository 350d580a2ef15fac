"""How well an LM predicts a text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.lm.corpus import read_sentences
from lrkit.lm.ngram import Ngram
from lrkit.text.normalize import TextSettings, commonest_words, is_unsegmented, spaced
from lrkit.text.tokens import WORD_START


@dataclass(frozen=True)
class Perplexity:
    log_probability: float
    words: int
    """With one for the end of each sentence."""
    unknown: int

    @property
    def per_word(self) -> float:
        return math.exp(min(-self.log_probability / self.words, 700))

    def __str__(self) -> str:
        return (
            f"perplexity {self.per_word:.2f} per word ({self.words} words, {self.unknown} unknown)"
        )


def perplexity(lm: Path, text: Path, ids: bool | None = None, device: str = "auto") -> Perplexity:
    """Per word for every kind of LM, so that they can be compared. Unknown words are counted."""
    if lm.is_dir():
        return _by_network(lm, text, ids, device)
    return _by_ngram(lm, read_sentences(text, TextSettings(), ids))


def _count_words(sentences: Iterable[str]) -> int:
    return sum(len(sentence.split()) + 1 for sentence in sentences)


def _by_ngram(path: Path, sentences: list[str]) -> Perplexity:
    ngram, total, unknown = Ngram(path), 0.0, 0
    sentences = list(map(ngram.matching_spaces(commonest_words(sentences)), sentences))
    common = commonest_words(sentences)
    if ngram.counts_tokens(WORD_START + word for word in ["", *common]):
        raise LrkitError(
            f"{path}: this is an n-gram of tokens, and perplexity is measured per word"
        )
    recase = ngram.matching_case(common)
    for sentence in sentences:
        context = ngram.start()
        for word in [*recase(sentence).split(), "</s>"]:
            score, context = ngram.score(context, word)
            total, unknown = total + score, unknown + (word not in ngram)
    return Perplexity(total, _count_words(sentences), unknown)


def _by_network(path: Path, text: Path, ids: bool | None, device: str) -> Perplexity:
    # An n-gram is done before torch would have loaded.
    import torch

    from lrkit.experiment.device import choose_device
    from lrkit.experiment.model_dir import ModelDir
    from lrkit.tasks.language_model import LanguageTask

    files = ModelDir(path)
    sentences = read_sentences(text, files.config.text, ids)
    network, tokenizer = files.load("language_model").to(choose_device(device)), files.tokenizer
    tokens = [tokenizer.encode(sentence) for sentence in sentences]
    with torch.no_grad():
        loss = LanguageTask(network, [], tokens, files.config.lm.batch_frames).evaluate().loss
    unknown = sum(not tokenizer.can_write(word) for line in sentences for word in line.split())
    words = map(spaced, sentences) if is_unsegmented(sentences) else sentences
    return Perplexity(-loss * sum(len(row) + 1 for row in tokens), _count_words(words), unknown)
