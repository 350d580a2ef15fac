"""Label-synchronous beam search over weighted scorers (Watanabe et al., 2017)."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from lrkit.search.hypothesis import Panel, Result, best_indices
from lrkit.text.tokens import END

END_MARGIN = 10.0
"""Scores only fall, but for a length bonus. So a prefix this far behind a result is given up."""
TOTAL = attrgetter("score")


def joint_search(
    panel: Panel, beam: int, max_length: int, rank: Callable[[Result], float] = TOTAL
) -> list[Result]:
    """The complete results, best first by `rank`."""
    running, results, best = [panel.start()], [], -np.inf
    for length in range(max_length + 1):
        totals = np.stack([hypothesis.next_scores for hypothesis in running])
        # Every hypothesis may end, so that ending never has to compete for the beam.
        results += [panel.finish(running[row]) for row in best_indices(totals[:, END], beam)]
        best = max(best, totals[:, END].max())
        totals[:, END] = -np.inf
        totals[totals < best - END_MARGIN] = -np.inf
        parents, tokens = np.divmod(best_indices(totals.ravel(), beam), totals.shape[1])
        if len(parents) == 0 or length == max_length:
            break
        running = panel.extend([running[row] for row in parents], tokens.tolist())
    return sorted(results, key=rank, reverse=True)[:beam]
