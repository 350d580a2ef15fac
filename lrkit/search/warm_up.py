"""`python -m lrkit.search.warm_up` compiles the searches, so that their first use need not."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer
from lrkit.search.alignment import ctc_spans
from lrkit.search.ctc import prefix_search
from lrkit.search.hypothesis import WeightedScorers
from lrkit.text.tokens import Tokenizer, TokenSettings

ARPA = """\\data\\
ngram 1=4
ngram 2=1

\\1-grams:
-1\t<unk>
-1\t<s>
-1\t</s>
-1\ta

\\2-grams:
-1\t<s> a

\\end\\
"""


def warm_up() -> None:
    tokenizer = Tokenizer.build(TokenSettings(unit="char"), ["a a"])
    frames = np.full((4, len(tokenizer)), -1, np.float32)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "lm.arpa")).write_text(ARPA)
        scorers = {"lm": (1, NgramScorer(Ngram(path), tokenizer, ["a"]))}
    prefix_search([frames], WeightedScorers(scorers, len(tokenizer)), 10)
    ctc_spans(frames, tokenizer.encode("a"))


if __name__ == "__main__":
    warm_up()
