"""A grammar as a scorer: 0 for what it allows and minus infinity for all else."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.models.scorer import CACHED_SCORES, State
from lrkit.text.grammar import Grammar, Position
from lrkit.text.tokens import END, UNKNOWN, Tokenizer

Progress = tuple[tuple[int, ...], Position]
"""The tokens that a word still needs, and where the grammar is after it."""


class GrammarScorer:
    """Allows each word only as training spelled it, so that no sentence is in the beam twice."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer, source: Path):
        self._grammar, self._size = grammar, len(tokenizer)
        self._spelled = {word: tuple(tokenizer.encode(word)) for word in grammar.words}
        if unknown := sorted(word for word, ids in self._spelled.items() if UNKNOWN in ids):
            raise LrkitError(f"{source}: the model has no tokens to write {some(unknown)}")
        self._separator = tuple(tokenizer.encode(" ")) if tokenizer.unit == "char" else ()
        self._state = lru_cache(CACHED_SCORES // self._size)(self._make_state)
        first = grammar.start
        self._start = self._offer(self._next_words(first, ()), grammar.can_end(first))

    def start(self) -> State:
        return self._start

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        return [self._state(s.memory[token]) for s, token in zip(states, tokens, strict=True)]

    def _next_words(self, position: Position, lead: tuple[int, ...]) -> list[Progress]:
        choices = self._grammar.choices(position)
        return [(lead + self._spelled[word], after) for word, after in choices.items()]

    def _make_state(self, progress: frozenset[Progress]) -> State:
        unfinished = [(tokens, after) for tokens, after in progress if tokens]
        finished = [after for tokens, after in progress if not tokens]
        for position in finished:
            unfinished += self._next_words(position, self._separator)
        return self._offer(unfinished, any(map(self._grammar.can_end, finished)))

    def _offer(self, unfinished: Iterable[Progress], can_end: bool) -> State:
        following: dict[int, set[Progress]] = {}
        for tokens, after in unfinished:
            following.setdefault(tokens[0], set()).add((tokens[1:], after))
        scores = np.full(self._size, -np.inf)
        scores[[*following, *([END] if can_end else [])]] = 0
        return State(scores, {token: frozenset(rest) for token, rest in following.items()})
