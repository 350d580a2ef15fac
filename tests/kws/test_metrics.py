import numpy as np
import pytest
from sklearn import metrics

from lrkit.kws.metrics import Outcome, TradeOff, average_precision, best_threshold, rivals


def random_trials(seed, shape=None):
    """Every other seed has many tied scores."""
    rng = np.random.default_rng(seed)
    true = rng.random(shape or rng.integers(5, 400)) < rng.uniform(0.1, 0.5)
    true.ravel()[:2] = True, False
    scores = 1 / (1 + np.exp(-rng.normal(true * rng.uniform(0, 3))))
    return scores.round(1) if seed % 2 else scores, true


@pytest.mark.parametrize("seed", range(20))
def test_the_curve_and_its_points_are_scikit_learns(seed):
    scores, true = random_trials(seed)
    alarms, found, thresholds = metrics.roc_curve(true, scores, drop_intermediate=False)
    curve = TradeOff.of(scores, true)
    np.testing.assert_allclose(curve, [thresholds, alarms, 1 - found])
    error, threshold = curve.equal_error()
    low, high = 0, 1
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if 1 - np.interp(middle, alarms, found) > middle else (low, middle)
        )
    assert error == pytest.approx(low, abs=1e-9)
    assert np.mean(scores[~true] >= threshold) >= np.mean(scores[true] < threshold)
    assert average_precision(scores, true) == pytest.approx(
        metrics.average_precision_score(true, scores)
    )


@pytest.mark.parametrize("seed", range(10))
def test_rates_ranks_and_the_threshold_match_brute_force(seed):
    scores, true = random_trials(seed)
    tried = [np.inf, *scores]
    rates = [(np.mean(scores[~true] >= t), np.mean(scores[true] < t)) for t in tried]
    curve = TradeOff.of(scores, true)
    for limit in 0.01, 0.05, 0.3:
        assert curve.misses_at(limit) == pytest.approx(min(m for a, m in rates if a <= limit))
        assert curve.false_alarms_at(limit) == pytest.approx(min(a for a, m in rates if m <= limit))
    assert rivals(scores, true).tolist() == [sum(scores[~true] >= s) for s in scores[true]]
    best = max(2 * np.sum(scores[true] >= t) / (np.sum(scores >= t) + true.sum()) for t in scores)
    assert metrics.f1_score(true, scores >= best_threshold(scores, true)) == pytest.approx(best)


def test_a_tests_figures_come_from_each_keywords_own_ranking():
    scores, true = random_trials(2, (6, 40))
    true[3] = False  # a keyword that is never said can only give false alarms
    placed = np.where(true, np.arange(40) % 2, np.nan)
    outcome = Outcome(scores, true, placed)
    figures, said = outcome.figures(), [0, 1, 2, 4, 5]
    precisions = [metrics.average_precision_score(true[k], scores[k]) for k in said]
    assert figures["map"] == pytest.approx(100 * np.mean(precisions))
    ahead = [
        sum(scores[k][~true[k]] > scores[k, v]) for k, v in zip(*np.nonzero(true), strict=True)
    ]
    assert figures["top_4"] == pytest.approx(100 * np.mean(np.array(ahead) < 4))
    assert figures["position_of_all"] == pytest.approx(100 * np.nanmean(placed))
    assert figures["eer_interval"][0] < figures["eer"] < figures["eer_interval"][1]
    views = outcome.by_group(["near"] * 25 + ["far"] * 14 + [None], axis=1)
    assert views["near"] == Outcome(scores[:, :25], true[:, :25], placed[:, :25]).figures()
    assert views["far"]["clips"] == 14
