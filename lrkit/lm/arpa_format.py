"""An n-gram model as the text of an ARPA file. Lines are joined from tables of their pieces."""

from collections.abc import Iterator

import numpy as np

from lrkit.lm.kneser_ney import NgramModel

IMPOSSIBLE = -99.0
BLOCK = 50_000


class _Logarithms:
    """Spells log10 to six decimals, as two pieces: up to the third decimal, and the rest."""

    def __init__(self) -> None:
        self._heads = np.empty(1000 * round(-IMPOSSIBLE) + 1, object)
        self._is_spelled = np.zeros(len(self._heads), bool)
        self._tails = np.array([f"{n:03}" for n in range(1000)], object)

    def pieces(self, values: np.ndarray, ending: str) -> list[np.ndarray]:
        logarithms = np.log10(values, out=np.full(len(values), IMPOSSIBLE), where=values > 0,
                              dtype=np.float64)  # fmt: skip
        millionths = np.rint(-1e6 * logarithms).clip(min=0).astype(np.int32)
        heads, tails = np.divmod(millionths, 1000)
        new = np.unique(heads[~self._is_spelled[heads]])
        self._heads[new] = [f"-{head / 1000:.3f}" for head in new.tolist()]
        self._is_spelled[new] = True
        head_pieces, tail_pieces = self._heads[heads], (self._tails + ending)[tails]
        head_pieces[millionths == 0], tail_pieces[millionths == 0] = "0", ending
        return [head_pieces, tail_pieces]


def arpa_blocks(model: NgramModel) -> Iterator[str]:
    yield "\\data\\\n"
    for n, order in enumerate(model.orders, 1):
        yield f"ngram {n}={np.count_nonzero(order.kept)}\n"
    vocabulary, logarithms = np.array(model.vocabulary, object), _Logarithms()
    inner_words = vocabulary + " "
    for n, order in enumerate(model.orders, 1):
        yield f"\n\\{n}-grams:\n"
        last_words = vocabulary + ("\n" if order.backoffs is None else "\t")
        kept = np.flatnonzero(order.kept)
        for rows in np.split(kept, range(BLOCK, len(kept), BLOCK)):
            words, contexts = [last_words[order.words[rows]]], order.contexts[rows]
            for lower in reversed(model.orders[: n - 1]):
                words.insert(0, inner_words[lower.words[contexts]])
                contexts = lower.contexts[contexts]
            columns = logarithms.pieces(order.probabilities[rows], "\t") + words
            if order.backoffs is not None:
                columns += logarithms.pieces(order.backoffs[rows], "\n")
            yield "".join(np.column_stack(columns).ravel().tolist())
    yield "\n\\end\\\n"
