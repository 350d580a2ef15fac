"""Following tokens through a tree of words, letter by letter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lrkit.core.kernels import kernel
from lrkit.lm.automaton import ABSENT
from lrkit.models.scorer import State
from lrkit.text.tokens import BLANK, END

ROOT, LOST = 0, 1
"""Between words, and inside one that the tree lacks. The other nodes follow."""
FIRST_NODE = 2
SPACE, STOP = ord(" "), 0
LETTER_BITS = 21
NODE = np.dtype(
    [("promise", "f8"), ("letter", "i4"), ("children", "i4"), ("word", "i4"), ("depth", "i4")]
)
"""A node's children are in order of their letters, from its `children` to the next node's."""
LARGEST_TABLE, ROUNDING = 16_000_000, 1e-5


class Steps(NamedTuple):
    nodes: np.ndarray
    gains: np.ndarray
    completing: np.ndarray
    """The steps that complete a word."""
    words: np.ndarray
    """(completing, most + 1): the words that each completes, and then `ABSENT`."""


class WordTree:
    """Words have their numbers in `words`; then come an unknown word and the sentence's end.

    On its way into a word, a step gains the best of the `promises` of the words that it may
    become, and on leaving gives that back. So a word's cost counts before it is complete.
    """

    def __init__(
        self,
        spellings: Sequence[str],
        words: Sequence[str],
        promises: np.ndarray,
        letter_cost: float,
    ):
        """The last of `promises` is an unknown word's, which also pays for each letter."""
        self._unknown, self._letter_cost = len(words), letter_cost
        spelled = [f" {chr(STOP)}" if n == END else text for n, text in enumerate(spellings)]
        self._letters, self._starts = _letters_of(spelled)
        self._most = max(2, *(len(f"x{text}x".split()) for text in spelled))
        self._nodes = _grow(words, promises)
        self._gains = self._tabulate(len(self._nodes) - 1, len(spellings))

    def _tabulate(self, nodes: int, tokens: int) -> np.ndarray | None:
        """What every step from every node gains, if that is not too much to keep."""
        if nodes * tokens > LARGEST_TABLE:
            return None
        table, every_node = np.empty((nodes, tokens), np.float32), np.arange(nodes)
        for token in range(tokens):
            table[:, token] = (
                self.walk(every_node, every_node, np.full(nodes, token)).gains + ROUNDING
            )
        return table

    def state(self, nodes: np.ndarray, memory: object) -> State:
        """For a scorer that adds nothing positive to the gains."""
        if self._gains is None:
            return State(-self._nodes["promise"][nodes, None], memory)
        return State(self._gains, memory, nodes)

    def walk(
        self, nodes: np.ndarray, rows: np.ndarray, tokens: np.ndarray, blank_stays: bool = False
    ) -> Steps:
        """From the node of each of `rows`. Token 0 ends the sentence, unless `blank_stays`."""
        return Steps(*_walk(
            self._nodes, self._letter_cost,
            self._letters, self._starts, self._unknown, self._most, nodes, rows, tokens,
            blank_stays,
        ))  # fmt: skip


def _grow(words: Sequence[str], promises: np.ndarray) -> np.ndarray:
    """The nodes, level by level, and one more that ends the last one's children."""
    letters, starts = _letters_of(words)
    tree, sizes = np.zeros(FIRST_NODE + len(letters) + 1, NODE), np.diff(starts)
    tree["word"], tree["promise"] = len(words), -np.inf
    tree["promise"][[ROOT, LOST]] = 0, promises[-1]
    going, nodes, count = np.arange(len(words)), np.full(len(words), ROOT), FIRST_NODE
    parents = np.empty(len(tree), int)
    for depth in range(sizes.max(initial=0)):
        going = going[sizes[going] > depth]
        keys = nodes[going] << LETTER_BITS | letters[starts[going] + depth]
        edges, places = np.unique(keys, return_inverse=True)
        level, nodes[going] = slice(count, count + len(edges)), count + places
        parents[level], tree["letter"][level] = np.divmod(edges, 1 << LETTER_BITS)
        tree["depth"][level], count = depth + 1, level.stop
        np.maximum.at(tree["promise"], nodes[going], promises[going])
    tree["word"][nodes] = np.arange(len(words))
    tree = tree[: count + 1].copy()
    tree["children"] = FIRST_NODE + parents[FIRST_NODE:count].searchsorted(np.arange(count + 1))
    return tree


def _letters_of(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The code points of all texts, and where each text starts."""
    letters = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4").astype(np.int64)
    return letters, np.cumsum([0, *map(len, texts)])


@kernel
def _walk(
    tree: np.ndarray,
    letter_cost: float,
    letters: np.ndarray,
    starts: np.ndarray,
    unknown: int,
    most: int,
    before: np.ndarray,
    rows: np.ndarray,
    tokens: np.ndarray,
    blank_stays: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    size, moves, count = len(rows), 0, 0
    nodes, gains, steps = np.empty(size, np.int64), np.empty(size), np.empty(size, np.int64)
    words = np.empty((size, most + 1), np.int64)
    for step in range(size):
        nodes[step], gains[step], steps[moves] = before[rows[step]], 0, step
        moves += (tokens[step] != BLANK) | (not blank_stays)
    for move in range(moves):
        step = steps[move]
        token, node, done, unknown_letters = tokens[step], nodes[step], 0, 0.0
        for place in range(starts[token], starts[token + 1]):
            letter = letters[place]
            if letter == STOP:
                words[count, done], done = unknown + 1, done + 1
            elif letter == SPACE:
                if node != ROOT:
                    words[count, done] = tree[node].word
                    unknown_letters += tree[node].depth if tree[node].word == unknown else 0
                    node, done = ROOT, done + 1
            elif node == LOST:
                unknown_letters += 1
            else:
                child = np.int64(tree[node].children)
                span = tree[node + 1].children - child
                while span > 1:  # bisection without branches
                    child += span // 2 * (tree[child + span // 2].letter <= letter)
                    span -= span // 2
                found = (span > 0) & (tree[child].letter == letter)
                unknown_letters += (tree[node].depth + 1) * (not found)
                node = child if found else LOST
        gains[step] = tree[node].promise - tree[nodes[step]].promise
        if unknown_letters:
            gains[step] -= letter_cost * unknown_letters
        nodes[step], steps[count], words[count, done] = node, step, ABSENT
        count += (done > 0) & (gains[step] > -np.inf)  # else no LM need be asked
    return nodes, gains, steps[:count], words[:count]
