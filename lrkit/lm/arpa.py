"""Stage 5's n-gram: from text files to an ARPA file."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from lrkit.core.errors import UsageError
from lrkit.core.files import write_lines
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.log import log, progress, stage_log
from lrkit.lm.corpus import read_sentences, text_file
from lrkit.lm.kneser_ney import estimate
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import Tokenizer
from lrkit.text.words import is_unsegmented, spaced


def build_arpa(
    texts: Sequence[Path],
    out: Path,
    order: int,
    rule: TextSettings,
    ids: bool | None = None,
    tokenizer: Tokenizer | None = None,
) -> None:
    """Of words or, given a tokenizer, of its tokens."""
    if not 2 <= order <= 6:
        raise UsageError(f"KenLM reads orders 2 to 6, not {order}")
    if out.resolve() in {text_file(text).resolve() for text in texts}:
        raise UsageError(f"{out} is one of the texts; choose another --out")
    with stage_log(out.parent / "log" / f"{out.name}.log"):
        by_text = [read_sentences(text, rule, ids) for text in texts]
        sentences = list(chain.from_iterable(by_text))
        if tokenizer:
            encoded = map(tokenizer.encode, sentences)
            sentences = [" ".join(tokenizer.tokens[n] for n in numbers) for numbers in encoded]
        elif any(map(is_unsegmented, by_text)):
            log.info("a text has no spaces between its words, so characters are counted")
            sentences = list(map(spaced, sentences))
        stamp = Stamp(out.with_name(f".{out.name}.stamp"), fingerprint(order, sentences), [out])
        if stamp.is_current():
            log.info("%s is up to date", out)
            return
        with progress("n-grams", 2) as advance:
            model = estimate((sentence.split() for sentence in sentences), order)
            advance(1)
            write_lines(out, model.arpa_lines())
        stamp.record()
        sizes = ", ".join(
            f"{len(grams.words)} {n}-grams" for n, grams in enumerate(model.orders, 1)
        )
        log.info("%s: %s from %d sentences", out, sizes, len(sentences))
