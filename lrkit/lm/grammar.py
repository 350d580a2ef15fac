"""A grammar as a scorer: 0 for what it allows and minus infinity for all else."""

from collections.abc import Iterable
from functools import cache
from math import inf
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.lm.automaton import AutomatonScorer
from lrkit.text.grammar import Grammar, Position
from lrkit.text.tokens import END, UNKNOWN, Tokenizer

Progress = tuple[tuple[int, ...], Position]
"""The tokens that a word still needs, and where the grammar is after it."""
Place = frozenset[Progress] | None
"""None before the first token."""


class GrammarScorer(AutomatonScorer):
    """Allows each word only as training spelled it, so that no sentence is in the beam twice."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer, source: Path):
        self._grammar = grammar
        self._spelled = {word: tuple(tokenizer.encode(word)) for word in grammar.words}
        if unknown := sorted(word for word, ids in self._spelled.items() if UNKNOWN in ids):
            raise LrkitError(f"{source}: the model has no tokens to write {some(unknown)}")
        self._separator = tuple(tokenizer.encode(" ")) if tokenizer.unit == "char" else ()
        self._choices = cache(self._find_choices)
        super().__init__(None, 0.0)

    def step(self, place: Place, token: int) -> tuple[float, Place]:
        choices = self._choices(place)
        return (0.0, choices[token]) if token in choices else (-inf, frozenset())

    def _next_words(self, position: Position, lead: tuple[int, ...]) -> list[Progress]:
        choices = self._grammar.choices(position)
        return [(lead + self._spelled[word], after) for word, after in choices.items()]

    def _find_choices(self, place: Place) -> dict[int, Place]:
        if place is None:
            first = self._grammar.start
            return _offer(self._next_words(first, ()), self._grammar.can_end(first))
        unfinished = [(tokens, after) for tokens, after in place if tokens]
        finished = [after for tokens, after in place if not tokens]
        for position in finished:
            unfinished += self._next_words(position, self._separator)
        return _offer(unfinished, any(map(self._grammar.can_end, finished)))


def _offer(unfinished: Iterable[Progress], can_end: bool) -> dict[int, Place]:
    following: dict[int, set[Progress]] = {END: set()} if can_end else {}
    for tokens, after in unfinished:
        following.setdefault(tokens[0], set()).add((tokens[1:], after))
    return {token: frozenset(rest) for token, rest in following.items()}
