"""Greedy search over CTC posteriors."""

import numpy as np

from lrkit.search.hypothesis import Result
from lrkit.text.tokens import BLANK


def greedy_search(log_posteriors: np.ndarray) -> list[Result]:
    """The best token of each frame of (time, tokens), without repeats and blanks."""
    path, score = log_posteriors.argmax(1), float(log_posteriors.max(1).sum())
    tokens = path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)]
    return [Result(tuple(tokens.tolist()), score, {"ctc": score})]
