"""An n-gram of words or of tokens as a scorer, for any kind of token."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np

from lrkit.lm.memo import ABSENT, Memo
from lrkit.lm.ngram import Ngram
from lrkit.lm.spelling import ROOT, WordTree
from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import BLANK, SPECIAL_TOKENS, Tokenizer

MOST_REMEMBERED = 4_000_000


class NgramScorer(Scorer):
    """Its memory is, for each row, the number of KenLM's context and the node of the word so far.

    A word in progress scores as the likeliest unigram that it may become. An n-gram of whole words
    also `keeps_to` a lexicon, which saves following a second tree. A hot word that it lacks
    scores as <unk>, with no price for its letters.
    """

    def __init__(
        self,
        ngram: Ngram,
        tokenizer: Tokenizer,
        common_words: Sequence[str],
        lexicon: Collection[str] = (),
        hot_words: Collection[str] = (),
    ):
        space: Callable[[str], str] = str
        if of_tokens := ngram.counts_tokens(tokenizer.tokens):  # each token is then a word to it
            common_words = tokenizer.tokens[len(SPECIAL_TOKENS) :]
            tokenizer = Tokenizer("word", tokenizer.tokens)
        else:
            space = ngram.matching_spaces(common_words)
        recase = ngram.matching_case(space(" ".join(common_words)).split())
        spellings = [recase(space(text)) for text in tokenizer.spellings]
        # An unknown word pays for its letters too, or running words together would be cheap.
        letters = len(set("".join(tokenizer.spellings)))
        letter_cost = 0.0 if tokenizer.unit == "word" else math.log(letters)
        self.keeps_to = () if of_tokens else lexicon
        allowed, free = (
            set() if of_tokens else set(recase(space(" ".join(phrases))).split())
            for phrases in (lexicon, hot_words)
        )
        known = sorted(free.union(allowed or ngram.vocabulary()))
        self._ngram, self._words = ngram, [*known, "<unk>", "</s>"]
        costs = [0 if word in ngram or word in free else letter_cost * len(word) for word in known]
        self._costs = np.array([*costs, 0, 0])
        promises = ngram.scores(repeat(ngram.no_context()), self._words[:-1]) - self._costs[:-1]
        self._tree = WordTree(spellings, known, promises, np.inf if self.keeps_to else letter_cost)
        self._forget()

    def _forget(self) -> None:
        self._contexts: list[Any] = [self._ngram.start()]
        self._numbers = {self._contexts[0]: 0}
        self._scores, self._after = Memo(self._ask_scores, float), Memo(self._ask_contexts, int)

    def start(self, utterances: int) -> State:
        if len(self._scores) > MOST_REMEMBERED:
            self._forget()
        return self._state(np.zeros(utterances, int), np.full(utterances, ROOT))

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        _, gains, words = self._tree.walk(state.memory[1][rows], tokens)
        steps = np.flatnonzero(words[0] != ABSENT)
        contexts, place = state.memory[0][rows[steps]], 0
        while len(steps):
            completed = words[place][steps]
            gains[steps] += self._scores(contexts, completed)
            more = np.flatnonzero(words[place := place + 1][steps] != ABSENT)
            steps, contexts = steps[more], self._after(contexts[more], completed[more])
        return gains

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        contexts, nodes = (part[rows] for part in state.memory)
        grown = np.flatnonzero(tokens != BLANK)
        nodes[grown], _, words = self._tree.walk(nodes[grown], tokens[grown])
        for completed in words:
            if not len(steps := np.flatnonzero(completed != ABSENT)):
                break
            contexts[grown[steps]] = self._after(contexts[grown[steps]], completed[steps])
        return self._state(contexts, nodes)

    def _state(self, contexts: np.ndarray, nodes: np.ndarray) -> State:
        return self._tree.state(nodes, (contexts, nodes))

    def _ask_scores(self, contexts: list[int], words: list[int]) -> np.ndarray:
        return self._ngram.scores(*self._named(contexts, words)) - self._costs[words]

    def _ask_contexts(self, contexts: list[int], words: list[int]) -> list[int]:
        """Equal contexts get the number of the first."""
        after, first = (
            self._ngram.contexts_after(*self._named(contexts, words)),
            len(self._contexts),
        )
        self._contexts += after
        return [*map(self._numbers.setdefault, after, count(first))]

    def _named(self, contexts: list[int], words: list[int]) -> tuple[map, list[str]]:
        return map(self._contexts.__getitem__, contexts), [*map(self._words.__getitem__, words)]
