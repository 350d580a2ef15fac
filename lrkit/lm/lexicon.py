"""A list of words as a scorer: 0 for text made of them, and minus infinity for all else."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.lm.spelling import ROOT, WordTree
from lrkit.models.scorer import Scorer, State
from lrkit.text.lists import first_word, read_entries, words_after_first
from lrkit.text.pronunciations import split_variant
from lrkit.text.tokens import BLANK, Tokenizer
from lrkit.text.words import spaced


def read_lexicon(path: Path, normalize: Callable[[str], str], tokenizer: Tokenizer) -> set[str]:
    """The first field of each line. A spelling or pronunciation may follow it."""
    lines = read_entries(path)
    entries = [split_variant(first_word(path, *line))[0] for line in lines]
    if crowded := [(number, line) for number, line in lines if words_after_first(line)]:
        number, line = crowded[0]
        cause = f"{path}:{number}: only the first word of a line counts, as in '{line[:60]}'"
        if len(lines) == 1:
            raise LrkitError(f"{cause}; put one word on each line")
        log.warning("%s; lines that seem to have more: %d", cause, len(crowded))
    words = set(normalize(" ".join(entries)).split())
    unwritten = sorted(word for word in words if not tokenizer.can_write(word))
    if len(unwritten) == len(words):
        raise LrkitError(f"{path}: expected words that the model can write, one on each line")
    if unwritten:
        log.warning("%s: the model has no tokens to write %s", path, some(unwritten))
    return words


class LexiconScorer(Scorer):
    """Its memory is each row's node in the tree of words."""

    def __init__(self, words: Collection[str], tokenizer: Tokenizer):
        spellings = list(map(spaced, tokenizer.spellings))
        known = sorted(set(spaced(" ".join(words)).split()))
        self._tree = WordTree(spellings, known, np.zeros(len(known) + 1), np.inf)

    def start(self, utterances: int) -> State:
        nodes = np.full(utterances, ROOT)
        return self._tree.state(nodes, nodes)

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return self._tree.walk(state.memory[rows], tokens).gains

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        nodes, grown = state.memory[rows], np.flatnonzero(tokens != BLANK)
        nodes[grown] = self._tree.walk(nodes[grown], tokens[grown]).nodes
        return self._tree.state(nodes, nodes)
