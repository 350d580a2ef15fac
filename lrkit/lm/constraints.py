"""Scorers that restrict or steer a search: a grammar, a lexicon and hot words."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from math import inf
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.log import log
from lrkit.lm.automaton import AutomatonScorer
from lrkit.lm.prefix_tree import ROOT, WordTree
from lrkit.models.scorer import Scorer, State
from lrkit.text.grammar import Grammar, Position
from lrkit.text.lists import first_word, read_entries, several_entries, words_after_first
from lrkit.text.normalize import spaced
from lrkit.text.pronunciations import split_variant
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


def read_lexicon(path: Path, normalize: Callable[[str], str], tokenizer: Tokenizer) -> set[str]:
    """The first field of each line. A spelling or pronunciation may follow it."""
    lines = read_entries(path)
    entries = [split_variant(first_word(path, *line))[0] for line in lines]
    if crowded := [(number, line) for number, line in lines if words_after_first(line)]:
        number, line = crowded[0]
        cause = f"{path}:{number}: only the first word of a line counts, as in '{line[:60]}'"
        rest = {word for _, line in crowded for word in words_after_first(line)}
        # No spelling or pronunciation is made of the model's own words.
        if len(lines) == 1 or (tokenizer.unit == "word" and all(map(tokenizer.can_write, rest))):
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
        return self._tree.walk(state.memory, rows, tokens).gains

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        nodes = self._tree.walk(state.memory, rows, tokens, blank_stays=True).nodes
        return self._tree.state(nodes, nodes)


def spell_hot_words(
    phrases: Iterable[str], normalize: Callable[[str], str], tokenizer: Tokenizer
) -> set[str]:
    spelled = {phrase: normalize(phrase) for phrase in phrases}
    for phrase, text in spelled.items():
        if cause := several_entries(phrase):
            raise UsageError(f"{cause}; repeat --hot-word for each, or leave it out of a phrase")
        if not text or not all(map(tokenizer.can_write, text.split())):
            raise UsageError(f"--hot-word '{phrase}': the model has no tokens to write it")
    return set(spelled.values())


class HotWordScorer(AutomatonScorer):
    """Gives 1 for each time that a phrase is said, as whole words.

    Part of it comes with each letter, so that the phrase stays in the beam, and is taken back if
    the phrase is not completed. A place is the longest end of the text that begins a phrase.
    """

    def __init__(self, phrases: Collection[str], tokenizer: Tokenizer):
        self._phrases = {f" {' '.join(spaced(phrase).split())} " for phrase in phrases}
        self._shares = {"": 0.0}
        for phrase in sorted(self._phrases, key=len, reverse=True):  # the shortest counts
            self._shares |= {phrase[: n + 1]: n / (len(phrase) - 1) for n in range(len(phrase) - 1)}
        self._spellings = [
            " " if n == END else spaced(s) for n, s in enumerate(tokenizer.spellings)
        ]
        most_words = max(len(f"x{text}x".split()) for text in self._spellings)
        most_phrases = max(sum(map(phrase.endswith, self._phrases)) for phrase in self._phrases)
        super().__init__(" ", (most_words - 1) * most_phrases + 1.0)  # and the start of another

    def step(self, place: str, token: int) -> tuple[float, str]:
        text, said = place, 0
        for letter in self._spellings[token]:
            if letter != " " or not text.endswith(" "):
                ends = [text[start:] + letter for start in range(len(text) + 1)]
                said += sum(end in self._phrases for end in ends)
                text = next((end for end in ends if end in self._shares), "")
        return said + (self._shares[text] if token != END else 0) - self._shares[place], text
