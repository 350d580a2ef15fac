"""An n-gram of words or of tokens as a scorer, for any kind of token."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np

from lrkit.lm.automaton import ABSENT, MOST_REMEMBERED, AutomatonScorer, Memo
from lrkit.lm.ngram import Ngram
from lrkit.lm.prefix_tree import ROOT, WordTree
from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import END, SPECIAL_TOKENS, Tokenizer

RAREST_HOT_WORD = -15.0
"""For an LM without <unk>, to which KenLM gives -230."""


class Reading(NamedTuple):
    """How a model's tokens make an n-gram's words."""

    spellings: list[str]
    as_written: Callable[[str], str]
    letter_cost: float
    """An unknown word pays for its letters too, or running words together would be cheap."""
    of_tokens: bool

    @classmethod
    def of(cls, ngram: Ngram, tokenizer: Tokenizer, common_words: Sequence[str]) -> Reading:
        space: Callable[[str], str] = str
        if of_tokens := ngram.counts_tokens(tokenizer.tokens):  # each token is then a word to it
            common_words = tokenizer.tokens[len(SPECIAL_TOKENS) :]
            tokenizer = Tokenizer("word", tokenizer.tokens)
        else:
            space = ngram.matching_spaces(common_words)
        # An imported model's training text is not known, so its tokens must show the case.
        samples = space(" ".join(common_words or tokenizer.spellings)).split()
        recase = ngram.matching_case(samples, common=bool(common_words))

        def as_written(text: str) -> str:
            return recase(space(text))

        letters = len(set("".join(tokenizer.spellings)))
        letter_cost = 0.0 if tokenizer.unit == "word" else math.log(letters)
        return cls([*map(as_written, tokenizer.spellings)], as_written, letter_cost, of_tokens)


class UnlistedNgramScorer(AutomatonScorer):
    """For a binary from `build_binary -v`. It lists no words, so `NgramScorer` has no tree to walk.

    A place is a context and the word so far.
    """

    def __init__(self, ngram: Ngram, tokenizer: Tokenizer, common_words: Sequence[str]):
        self._ngram, self._reading = ngram, Reading.of(ngram, tokenizer, common_words)
        super().__init__((ngram.start(), ""), 0.0)

    def step(self, place: tuple[Any, str], token: int) -> tuple[float, tuple[Any, str]]:
        (context, partial), total = place, 0.0
        spelling = " </s> " if token == END else self._reading.spellings[token]
        *complete, partial = (partial + spelling).split(" ")
        for word in filter(None, complete):
            score, context = self._ngram.score(context, word)
            total += score - (word not in self._ngram) * self._reading.letter_cost * len(word)
        return total, (context, partial)


class NgramScorer(Scorer):
    """Its memory is, for each row, the number of KenLM's context and the node of the word so far.

    A word in progress scores as the likeliest unigram that it may become. An n-gram of whole words
    also keeps to any lexicon, which saves following a second tree. A hot word that it lacks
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
        spellings, as_written, letter_cost, of_tokens = Reading.of(ngram, tokenizer, common_words)
        self.keeps_to_lexicon = bool(lexicon) and not of_tokens
        allowed, free = (
            set() if of_tokens else set(as_written(" ".join(phrases)).split())
            for phrases in (lexicon, hot_words)
        )
        known = sorted(free.union(allowed or ngram.vocabulary))
        self._ngram, self._words = ngram, [*known, "<unk>", "</s>"]
        (unknown,) = ngram.scores([ngram.no_context()], ["<unk>"])
        lift = min(unknown - RAREST_HOT_WORD, 0)
        costs = [0 if w in ngram else lift if w in free else letter_cost * len(w) for w in known]
        self._costs = np.array([*costs, 0, 0])
        promises = ngram.scores(repeat(ngram.no_context()), self._words[:-1]) - self._costs[:-1]
        unlisted_cost = np.inf if self.keeps_to_lexicon else letter_cost
        self._tree = WordTree(spellings, known, promises, unlisted_cost)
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
        _, gains, steps, words = self._tree.walk(state.memory[1], rows, tokens)
        contexts = state.memory[0][rows[steps]]
        while len(steps):
            gains[steps] += self._scores(contexts, words[:, 0])
            if not len(more := (words[:, 1] != ABSENT).nonzero()[0]):
                break
            contexts = self._after(contexts[more], words[more, 0])
            steps, words = steps[more], words[more, 1:]
        return gains

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        nodes, _, steps, words = self._tree.walk(state.memory[1], rows, tokens, blank_stays=True)
        contexts = state.memory[0][rows]
        while len(steps):
            contexts[steps] = self._after(contexts[steps], words[:, 0])
            more = (words[:, 1] != ABSENT).nonzero()[0]
            steps, words = steps[more], words[more, 1:]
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
