import itertools
import re

import numpy as np
import pytest
from support import random_log_posteriors

from lrkit.kws.methods.ctc import expected_counts, gather_peaks, keyword_ends, parting_tokens
from lrkit.text.normalize import spaced
from lrkit.text.tokens import BLANK, Tokenizer

STEPS = 6
CASES = {
    "letters": ("char", ["a", "b", "▁"], [["a"], ["a", "a"], ["a", "b", "a"], ["a", "▁", "b"]]),
    "pieces": ("char", ["▁a", "b", "▁b"], [["▁a"], ["▁a", "b"], ["▁b", "b", "b"], ["▁a", "▁a"]]),
    "words": ("word", ["a", "b", "c"], [["a"], ["a", "a"], ["b", "a", "c"]]),
    "mandarin": ("char", ["天", "气", "a"], [["天"], ["天", "气"], ["a"]]),
}


def occurrences(tokenizer, path, keyword):
    """The steps on which the middle token of a whole-word occurrence begins."""
    written = [(t, n) for n, t in enumerate(path) if t != BLANK and (n == 0 or path[n - 1] != t)]
    tokens = [token for token, _ in written]
    for first in range(len(tokens) - len(keyword) + 1):
        parts = tokens[:first], tokens[first : first + len(keyword)], tokens[first + len(keyword) :]
        before, own, after = (spaced("".join(tokenizer.spellings[t] for t in p)) for p in parts)
        joins = before[-1:] + own[0], own[-1] + after[:1]
        if parts[1] == keyword and not any(re.fullmatch(r"\S\S", join) for join in joins):
            yield written[first + len(keyword) // 2][1]


@pytest.mark.parametrize("case", CASES)
def test_expected_counts_are_the_sum_over_every_path(case):
    unit, names, spelled = CASES[case]
    tokenizer = Tokenizer(unit, ["<blank>", *names])
    keywords = [[tokenizer.tokens.index(token) for token in keyword] for keyword in spelled]
    posteriors = np.exp(random_log_posteriors(np.random.default_rng(0), STEPS, len(tokenizer)))
    expected = np.zeros((len(keywords), STEPS))
    for path in itertools.product(range(len(tokenizer)), repeat=STEPS):
        chance = posteriors[range(STEPS), path].prod()
        for row, keyword in zip(expected, keywords, strict=True):
            row[list(occurrences(tokenizer, path, keyword))] += chance
    parting = parting_tokens(tokenizer)
    counts = expected_counts(
        posteriors,
        parting @ posteriors.T,
        np.concatenate(keywords),
        np.cumsum([0, *map(len, keywords)]),
        np.array([keyword_ends(parting, keyword) for keyword in keywords]),
    )
    assert expected.sum(1).min() > 0
    np.testing.assert_allclose(counts, expected, atol=1e-12)


def test_a_peak_takes_the_mass_round_it():
    counts = np.array([[0.1, 0.5, 0.2, 0, 0, 0, 0.9, 0.3]])
    np.testing.assert_allclose(gather_peaks(counts, 2), [[0, 0.8, 0, 0, 0, 0, 1, 0]])
