"""Both searches, and the scorers over frames, against enumeration of every path."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from support import random_log_posteriors, sentence_score

from lrkit.lm.lstm import LanguageModel, LstmScorer
from lrkit.models.scorer import Scorer, State
from lrkit.models.settings import LstmSettings
from lrkit.search.ctc import greedy_search, prefix_search
from lrkit.search.hypothesis import WeightedScorers
from lrkit.search.joint import joint_search
from lrkit.search.scorers import (
    CtcPrefixScorer,
    LengthBonus,
    MeanScorer,
    WordStateScorer,
)
from lrkit.search.settings import SearchSettings
from lrkit.tasks.transcripts import shifted_pairs
from lrkit.text.tokens import END

TOKENS, FRAMES, WIDE = 3, 5, 200
RANKINGS = (0, 0, 0), (0.7, 5, 0), (1, 0, 0), (3, 5, -1), (0, 0, 6), (0.1, 0, 0.5), (0, 0, -2)
"""Length power, offset and bonus."""


def enumerate_paths(frames, read):
    """The log probability of each output, where `read` gives a path's output or None."""
    totals = defaultdict(lambda: -np.inf)
    for path in itertools.product(range(frames.shape[1]), repeat=len(frames)):
        if (output := read(path)) is not None:
            totals[output] = np.logaddexp(totals[output], frames[range(len(frames)), path].sum())
    return dict(totals)


def collapse(path):
    return tuple(token for token, _ in itertools.groupby(path) if token)


def read_two_part_words(path):
    runs = [state for state, _ in itertools.groupby(path)]
    words = [(state + 1) // 2 for state in runs if state % 2]
    whole = all(
        (after == before + 1) if before % 2 else (after == 0 or after % 2)
        for before, after in itertools.pairwise([0, *runs, 0])
    )
    return tuple(words) if whole else None


def lm_score(network, tokens):
    inputs, targets = shifted_pairs([tokens])
    return network(inputs)[0].log_softmax(-1).gather(2, targets[..., None]).sum().item()


@pytest.fixture(params=range(4))
def rng(request):
    torch.manual_seed(request.param)
    return np.random.default_rng(request.param)


@pytest.fixture(params=RANKINGS, ids=str)
def ranking(request):
    keys = "length_power", "length_offset", "length_bonus"
    return SearchSettings(**dict(zip(keys, request.param, strict=True)))


def ranked(scores, ranking):
    """The sentences, best first, by the manual's formula."""
    power, offset, bonus = ranking.length_power, ranking.length_offset, ranking.length_bonus

    def rank(said):
        penalty = ((offset + max(len(said), 1)) / (offset + 1)) ** power
        return (scores[said] + bonus * len(said)) / penalty

    return sorted(scores, key=rank, reverse=True)


@pytest.mark.parametrize("method", ["ctc", "joint"])
def test_a_wide_search_with_fusion_equals_enumeration(rng, method):
    frames = random_log_posteriors(rng, FRAMES, TOKENS)
    lm = LanguageModel(LstmSettings(width=8), TOKENS).eval()
    scorers = {"lm": (0.7, LstmScorer(lm)), "length": (1, LengthBonus(0.4))}
    expected = {
        tokens: score + 0.7 * lm_score(lm, tokens) + 0.4 * len(tokens)
        for tokens, score in enumerate_paths(frames, collapse).items()
    }
    if method == "ctc":
        (results,) = prefix_search([frames], WeightedScorers(scorers, TOKENS), WIDE)
        assert len(results) == len(expected)
    else:
        weighted = WeightedScorers({"ctc": (1, CtcPrefixScorer([frames])), **scorers}, TOKENS)
        (results,) = joint_search(weighted, WIDE, [FRAMES])
    assert [r.tokens for r in results[:5]] == sorted(expected, key=expected.get, reverse=True)[:5]
    for result in results:
        assert result.score == pytest.approx(expected[result.tokens], abs=1e-4)
        assert result.shares["lm"] == pytest.approx(0.7 * lm_score(lm, result.tokens), abs=1e-4)


@pytest.mark.parametrize("kind", ["ctc", "word_states"])
def test_prefix_scores_are_the_mass_of_all_continuations(rng, kind):
    if kind == "ctc":
        frames = random_log_posteriors(rng, FRAMES, TOKENS)
        scorer, totals = CtcPrefixScorer([frames]), enumerate_paths(frames, collapse)
    else:
        frames = random_log_posteriors(rng, FRAMES + 1, 5)
        scorer, totals = WordStateScorer([frames], 2), enumerate_paths(frames, read_two_part_words)

    def mass(prefix):
        return np.logaddexp.reduce([s for out, s in totals.items() if out[: len(prefix)] == prefix])

    for output, total in totals.items():
        state, row = scorer.start(1), np.array([0])
        for length, token in enumerate(output):
            gain = mass(output[: length + 1]) - mass(output[:length])
            assert scorer.score(state, row, np.array([token]))[0] == pytest.approx(gain, abs=1e-6)
            state = scorer.extend(state, row, np.array([token]))
        assert scorer.score(state, row, np.array([END]))[0] == pytest.approx(
            total - mass(output), abs=1e-6
        )


@pytest.mark.parametrize("as_espnet", [False, True])
def test_an_utterance_gets_the_same_results_alone_as_in_a_batch(as_espnet):
    rng, lengths = np.random.default_rng(0), [9, 2, 14, 1, 6]
    frames = [random_log_posteriors(rng, n, 7) for n in lengths]
    states = [random_log_posteriors(rng, 2 * n, 13) for n in lengths]

    def search(some):
        scorers = {
            "ctc": (0.7, CtcPrefixScorer(frames[some], barred=[1])),
            "word_states": (0.3, WordStateScorer(states[some], 2)),
        }
        return joint_search(WeightedScorers(scorers, 7), 4, lengths[some], as_espnet=as_espnet)

    for n, together in enumerate(search(slice(None))):
        (alone,) = search(slice(n, n + 1))
        assert alone and [r.tokens for r in together] == [r.tokens for r in alone]
        assert [r.score for r in together] == pytest.approx([r.score for r in alone])


class Reticent(Scorer):
    """Gives a scorer's scores only when asked, and a loose bound on them."""

    def __init__(self, scorer):
        self.scorer = scorer

    def start(self, utterances):
        return State(np.zeros((utterances, 1)), self.scorer.start(utterances))

    def extend(self, state, rows, tokens):
        return State(np.zeros((len(rows), 1)), self.scorer.extend(state.memory, rows, tokens))

    def score(self, state, rows, tokens):
        return self.scorer.score(state.memory, rows, tokens)


def test_a_shortlist_by_loose_bounds_loses_nothing(rng):
    """There are more continuations than a shortlist holds."""
    lengths = [5, 8, 3]
    first, second = (
        CtcPrefixScorer([random_log_posteriors(rng, n, 400) for n in lengths]) for _ in range(2)
    )
    exact, bounded = (
        joint_search(WeightedScorers({"ctc": (0.1, first), "lm": (1, lm)}, 400), 2, lengths)
        for lm in (second, Reticent(second))
    )
    assert [[r.tokens for r in own] for own in bounded] == [
        [r.tokens for r in own] for own in exact
    ]


def test_a_wide_ctc_search_of_many_tokens_equals_enumeration():
    """Tokens 1 and 65 share a bit in the record of a prefix's children."""
    few = random_log_posteriors(np.random.default_rng(0), FRAMES, 3)
    frames = np.full((FRAMES, 66), -np.inf, np.float32)
    frames[:, [0, 1, 65]] = few
    (results,) = prefix_search([frames], WeightedScorers({}, 66), WIDE)
    expected = sorted(enumerate_paths(few, collapse).values(), reverse=True)
    assert [result.score for result in results] == pytest.approx(expected, abs=1e-4)


def test_a_long_utterance_scores_as_torchs_ctc_loss(rng):
    frames, tokens = random_log_posteriors(rng, 600, 30), rng.integers(1, 30, 200)
    loss = torch.nn.functional.ctc_loss(
        torch.tensor(frames), torch.tensor(tokens), (600,), (200,), reduction="sum"
    )
    assert sentence_score(CtcPrefixScorer([frames]), tokens) == pytest.approx(-loss.item())


def test_a_weight_of_zero_equals_no_lm(rng):
    frames = random_log_posteriors(rng, 30, TOKENS)
    lm = LstmScorer(LanguageModel(LstmSettings(width=8), TOKENS))
    with_lm = prefix_search([frames], WeightedScorers({"lm": (0, lm)}, TOKENS), 4)
    assert with_lm == prefix_search([frames], WeightedScorers({}, TOKENS), 4)


@pytest.mark.parametrize("as_espnet", [False, True])
def test_giving_up_hopeless_hypotheses_changes_no_result(ranking, as_espnet):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, 30).tolist()
    heard = CtcPrefixScorer([random_log_posteriors(rng, n, 6) for n in lengths])
    said = WordStateScorer([random_log_posteriors(rng, n, 6) for n in lengths], 1)
    bonus = LengthBonus(ranking.length_bonus, counts_end=as_espnet)
    scorers = WeightedScorers(
        {"ctc": (0.7, heard), "word_states": (0.3, said), "length": (1, bonus)}, 6
    )
    whole = joint_search(scorers, 5, lengths, ranking.normalise, as_espnet, rise=1e9)
    for places in 1, 3, 7:
        early = joint_search(scorers, 5, lengths, ranking.normalise, as_espnet, places, rise=0)
        assert early == [found[:places] for found in whole]


def test_greedy_search_collapses_the_best_path(rng):
    frames = random_log_posteriors(rng, 40, TOKENS)
    assert greedy_search(frames)[0].tokens == collapse(frames.argmax(1))


def test_an_ensemble_scores_the_mean_of_its_members(rng):
    members = [random_log_posteriors(rng, FRAMES, TOKENS) for _ in range(3)]
    totals = [enumerate_paths(frames, collapse) for frames in members]
    scorers = WeightedScorers(
        {"ctc": (1, MeanScorer([CtcPrefixScorer([m]) for m in members]))}, TOKENS
    )
    for result in joint_search(scorers, WIDE, [FRAMES])[0]:
        assert result.score == pytest.approx(np.mean([total[result.tokens] for total in totals]))


@pytest.mark.parametrize("method", ["ctc", "joint"])
def test_the_n_best_of_every_ranking_equal_enumeration(ranking, method):
    rng, length = np.random.default_rng(0), {"length": (1, LengthBonus(ranking.length_bonus))}
    for sharpness, most in itertools.product((1, 4, 12), (1, 4, 20)):
        sharp = torch.tensor(sharpness * random_log_posteriors(rng, FRAMES, TOKENS))
        frames, rank = sharp.log_softmax(1).numpy(), ranking.normalise
        if method == "ctc":
            (results,) = prefix_search(
                [frames], WeightedScorers(length, TOKENS), WIDE, rank=rank, most=most
            )
        else:
            scorers = WeightedScorers({"ctc": (1, CtcPrefixScorer([frames]))} | length, TOKENS)
            (results,) = joint_search(scorers, WIDE, [FRAMES], rank, most=most, rise=0)
        expected = ranked(enumerate_paths(frames, collapse), ranking)
        assert [result.tokens for result in results] == expected[:most]


class Recital(Scorer):
    """A decoder that knows one sentence, with a score for each token and for ending before it."""

    def __init__(self, going, ending):
        self.table = np.column_stack([ending, np.append(going, -np.inf)])

    def start(self, utterances):
        return State(self.table[:1], 0)

    def extend(self, state, rows, tokens):
        return State(self.table[[state.memory + 1] * len(rows)], state.memory + 1)


@pytest.mark.parametrize("tokens", [100, 400])
def test_a_long_sentence_is_not_given_up_for_an_early_ending(ranking, tokens):
    going, ending = np.full(tokens, -0.6), np.append(np.full(tokens, -12.0), -0.1)
    going[tokens // 2], ending[tokens // 2 - 1] = -15, -3
    scores = {(1,) * n: going[:n].sum() + ending[n] for n in range(tokens + 1)}
    length = LengthBonus(ranking.length_bonus)
    scorers = WeightedScorers({"attention": (1, Recital(going, ending)), "length": (1, length)}, 2)
    (results,) = joint_search(scorers, 3, [tokens + 50], ranking.normalise, most=1)
    assert [result.tokens for result in results] == ranked(scores, ranking)[:1]
