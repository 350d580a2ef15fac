"""Stage 5's n-gram: from text files to an ARPA file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.log import log, progress, stage_log
from lrkit.core.outputs import adopt, replacing, require_replaceable, written_with
from lrkit.lm.corpus import NumberedText, read_corpus, text_file
from lrkit.lm.kneser_ney import NgramModel, estimate
from lrkit.text.normalize import RUN, TextSettings, is_unsegmented, spaced
from lrkit.text.tokens import Tokenizer

IMPOSSIBLE = -99.0
BLOCK = 50_000


@in_bulk()
def build_arpa(
    texts: Sequence[Path],
    out: Path,
    order: int,
    rule: TextSettings,
    ids: bool | None = None,
    tokenizer: Tokenizer | None = None,
    prune: Sequence[int] = (),
    overwrite: bool = False,
) -> None:
    """Of words or, given a tokenizer, of its tokens. `prune` is as for lmplz."""
    thresholds = _thresholds(order, prune)
    if out.resolve() in {text_file(text).resolve() for text in texts}:
        raise UsageError(f"{out} is one of the texts; choose another --out")
    mark = out.with_name(f".{out.name}.stamp")
    if not mark.exists():
        require_replaceable([out], "ngram", overwrite)
    with stage_log(out.parent / "log" / f"{out.name}.log"):
        try:
            text = _units([read_corpus(path, rule, ids) for path in texts], tokenizer)
            inputs = fingerprint(thresholds, text.digest())
            stamp = Stamp(mark, inputs, [out])
            if stamp.is_current():
                adopt(out, "ngram")
                log.info("%s is up to date", out)
                return
            with replacing(out, "ngram", overwrite, written_with(mark)) as temporary:
                sizes = _write(text, thresholds, temporary)
        except MemoryError:
            raise LrkitError(f"{out}: out of memory; use less text or a lower --order") from None
        stamp.record()
        log.info("%s: %s from %d sentences", out, sizes, text.sentence_count)


def _thresholds(order: int, prune: Sequence[int]) -> list[int]:
    if not 2 <= order <= 6:
        raise UsageError(f"KenLM reads orders 2 to 6, not {order}")
    if len(prune) > order:
        raise UsageError(f"--prune has {len(prune)} counts, and the order is only {order}")
    if sorted(prune) != list(prune):
        raise UsageError("the counts of --prune may not fall: an n-gram needs its shorter parts")
    return [*prune, *[max(prune, default=0)] * (order - len(prune))]


def _units(texts: Sequence[NumberedText], tokenizer: Tokenizer | None) -> NumberedText:
    """All the text, in the units to be counted."""
    whole = texts[0] if len(texts) == 1 else NumberedText.joined(texts)
    if tokenizer:
        encoded = map(tokenizer.encode, whole.sentences())
        return NumberedText.of(" ".join([tokenizer.tokens[n] for n in row]) for row in encoded)
    if RUN.search("".join(whole.vocabulary)) and any(is_unsegmented(t.sentences()) for t in texts):
        log.info("a text has no spaces between its words, so characters are counted")
        return whole.respelled(spaced)
    return whole


def _write(text: NumberedText, thresholds: Sequence[int], out: Path) -> str:
    """Returns the number of n-grams of each order, in words."""
    with progress("n-grams", 2) as advance:
        model = estimate(text, thresholds)
        advance(1)
        with out.open("wb") as file:
            file.writelines(map(str.encode, _arpa_blocks(model)))
    return ", ".join(f"{order.kept.sum()} {n}-grams" for n, order in enumerate(model.orders, 1))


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


def _arpa_blocks(model: NgramModel) -> Iterator[str]:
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
