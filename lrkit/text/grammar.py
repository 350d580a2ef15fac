"""Grammars: the sentences that a search may output, as an automaton over words.

Each line is one pattern. `a|b` is one slot with a choice of words, `(turn on|switch off)` a choice
of phrases, and `[please]` is optional. A `#` starts a comment.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.text.lists import SEPARATOR, read_entries

Position = frozenset[int]
"""All the nodes that the words so far can lead to."""

START, FINAL = 0, 1
MAX_BYTES = 20_000_000
SLOT = re.compile(r"\(([^][()]*)\)|\[([^][()]*)\]|([^][()\s]+)|(\S)")
COMMENT = re.compile(r"(?:^|\s)#.*|#\s.*")
MARK = re.compile(rf"(?:{SEPARATOR}(?<!\|)|(?<!\d)[/:]|[\\／?])(?=[^]|)\w]*\w)|[*{{}}]|(?<=[])])\?")
"""Punctuation that other notations give a meaning, which normalisation would drop."""
NOTATION = re.compile(r"""\b\w(?:-|\.\.+)\w\b|"\w+ [^"|]*"\s*\||\|\s*"\w+ [^"|]*"|\s=\s""")
"""Ranges, quoted phrases and named rules."""


class Grammar:
    def __init__(self, patterns: Iterable[list[list[list[str]]]]):
        """A pattern is a list of slots, a slot a list of phrases, a phrase a list of words."""
        self._arcs: dict[int, list[tuple[str, int]]] = defaultdict(list)
        self._skips: dict[int, list[int]] = defaultdict(list)
        self.patterns, nodes = list(patterns), FINAL
        for slots in self.patterns:
            before = START
            for phrases in slots:
                nodes = after = nodes + 1
                for phrase in phrases:
                    node = before
                    for word in phrase:
                        nodes += 1
                        self._arcs[node].append((word, nodes))
                        node = nodes
                    self._skips[node].append(after)
                before = after
            self._skips[before].append(FINAL)
        self.words = {word for arcs in self._arcs.values() for word, _ in arcs}
        self.start = self._reachable([START])

    def choices(self, position: Position) -> dict[str, Position]:
        """The words that may come next, and where each leads."""
        targets = defaultdict(list)
        for node in position:
            for word, target in self._arcs.get(node, ()):
                targets[word].append(target)
        return {word: self._reachable(nodes) for word, nodes in targets.items()}

    def can_end(self, position: Position) -> bool:
        return FINAL in position

    def is_complete(self, words: Iterable[str]) -> bool:
        """Whether they are a sentence, and the start of no longer one."""
        position = self.start
        for word in words:
            position = self.choices(position).get(word, frozenset())
        return position == {FINAL}

    def _reachable(self, nodes: list[int]) -> Position:
        seen = set()
        while nodes:
            if (node := nodes.pop()) not in seen:
                seen.add(node)
                nodes += self._skips.get(node, ())
        # Without the nodes that only lead on, positions with the same future compare equal.
        return frozenset(node for node in seen if node in self._arcs or node == FINAL)


def read_grammar(path: Path, normalize: Callable[[str], str], stored: bool = False) -> Grammar:
    """A grammar that is `stored` in a model was accepted once, and is not refused now."""
    patterns = []
    for number, line in read_entries(path, MAX_BYTES):
        if pattern := COMMENT.sub("", line):
            if not stored:
                _require_plain(pattern, f"{path}:{number}", normalize)
            patterns.append(list(_parse_slots(pattern, f"{path}:{number}", normalize)))
    grammar = Grammar(patterns)
    if not grammar.words:
        raise LrkitError(f"{path}: the grammar has no words")
    return grammar


def _require_plain(line: str, where: str, normalize: Callable[[str], str]) -> None:
    marks = [mark for mark in MARK.findall(line) if not normalize(mark)]
    if found := marks or NOTATION.findall(line):
        raise LrkitError(
            f"{where}: '{found[0]}' is ambiguous in '{line[:60]}'; write a|b for a choice, "
            "(a b|c) for phrases and [a] for maybe, or leave it out"
        )


def _parse_slots(
    line: str, where: str, normalize: Callable[[str], str]
) -> Iterator[list[list[str]]]:
    joined = "|".join(part.strip() for part in line.split("|"))
    for group, optional, bare, stray in (slot.groups("") for slot in SLOT.finditer(joined)):
        if stray:
            raise LrkitError(f"{where}: unmatched or nested '{stray}'")
        choices = (group or optional or bare).split("|")
        if not all(choice.strip() for choice in choices):
            raise LrkitError(f"{where}: an empty choice; write (a b|c) for phrases, [a] for maybe")
        yield [normalize(choice).split() for choice in choices] + ([[]] if optional else [])
