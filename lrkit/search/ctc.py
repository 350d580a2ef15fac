"""Frame-synchronous search over CTC posteriors."""

import numpy as np

from lrkit.search.hypothesis import Panel, Result, best_indices
from lrkit.text.tokens import BLANK, END


def greedy_search(log_posteriors: np.ndarray) -> list[Result]:
    """The best token of each frame of (time, tokens), without repeats and blanks."""
    path, score = log_posteriors.argmax(1), float(log_posteriors.max(1).sum())
    tokens = path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)]
    return [Result(tuple(tokens.tolist()), score, {"ctc": score})]


def prefix_search(log_posteriors: np.ndarray, panel: Panel, beam: int) -> list[Result]:
    """Prefix beam search (Hannun et al., 2014). The complete results, best first."""
    prefixes = [panel.start()]
    # The probability of each prefix over the frames so far, by whether the last was a blank.
    in_blank, in_token = np.zeros(1), np.full(1, -np.inf)
    for frame in log_posteriors.astype(np.float64):
        rows = np.arange(len(prefixes))
        last = np.array([prefix.tokens[-1] if prefix.tokens else BLANK for prefix in prefixes])
        either = np.logaddexp(in_blank, in_token)
        grown = either[:, None] + frame
        grown[rows, last] = in_blank + frame[last]  # a repeated token needs a blank before it
        in_blank, in_token = either + frame[BLANK], in_token + frame[last]

        row_of = {prefix.tokens: row for row, prefix in enumerate(prefixes)}
        for row, prefix in enumerate(prefixes):
            if prefix.tokens and (parent := row_of.get(prefix.tokens[:-1])) is not None:
                in_token[row] = np.logaddexp(in_token[row], grown[parent, last[row]])
                grown[parent, last[row]] = -np.inf

        totals = grown + np.stack([prefix.next_scores for prefix in prefixes])
        totals[:, BLANK] = np.logaddexp(in_blank, in_token) + [p.score for p in prefixes]
        parents, tokens = np.divmod(best_indices(totals.ravel(), beam), len(frame))
        kept, grew, added = (
            parents[tokens == BLANK],
            parents[tokens != BLANK],
            tokens[tokens != BLANK],
        )
        longer = panel.extend([prefixes[row] for row in grew], added.tolist())
        prefixes = [prefixes[row] for row in kept] + longer
        in_blank = np.concatenate([in_blank[kept], np.full(len(longer), -np.inf)])
        in_token = np.concatenate([in_token[kept], grown[grew, added]])
    results = [
        panel.finish(prefix, ctc=float(score))
        for prefix, score in zip(prefixes, np.logaddexp(in_blank, in_token), strict=True)
        if prefix.next_scores[END] > -np.inf
    ]
    return sorted(results, key=lambda result: -result.score)
