"""The joint search on a device that has no values, which refuses to be read or mixed with."""

import numpy as np
import pytest
import torch
from support import random_log_posteriors
from torch._subclasses import FakeTensorMode

from lrkit.lm.lstm import LanguageModel
from lrkit.models.decoders.settings import RecurrentDecoderSettings, TransformerDecoderSettings
from lrkit.models.scorer import on_host
from lrkit.models.settings import LstmSettings
from lrkit.models.stream import Stream
from lrkit.search.hypothesis import WeightedScorers
from lrkit.search.joint import joint_search
from lrkit.search.scorers import CtcPrefixScorer, LengthBonus, WordStateScorer, mean_of

LENGTHS, TOKENS = [3, 1, 4], 7


def search(settings, as_espnet, device):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    with device:
        decoder, hidden = settings.build(1, 8, TOKENS).eval(), torch.randn(3, 4, 8)
        streams = [Stream(hidden, torch.ones(3, 4, dtype=bool), hidden)]
        lm = LanguageModel(LstmSettings(width=8, layers=1), TOKENS)
    frames = [random_log_posteriors(rng, length, TOKENS) for length in LENGTHS]
    scorers = {
        "length": (1, LengthBonus(0.5, as_espnet)),
        "attention": (0.7, mean_of([decoder.scorer(streams)] * 2, as_logits=True)),
        "ctc": (0.3, mean_of([CtcPrefixScorer(frames, [1], device)] * 2)),
        "lm": (0.2, lm.scorer()),
        "word_states": (0.3, WordStateScorer(frames, 1, device)),
    }
    weighted = WeightedScorers(scorers, TOKENS)
    return joint_search(weighted, 3, LENGTHS, as_espnet=as_espnet, device=device)


@pytest.mark.parametrize(
    ("settings", "as_espnet"),
    [
        (TransformerDecoderSettings(feed_forward=8), True),
        (RecurrentDecoderSettings(layers=1, width=8, embedding=8, attention=8), False),
    ],
)
def test_the_host_waits_once_in_a_step(settings, as_espnet, monkeypatch):
    answers = []

    def record(tensor):
        answers.append(on_host(tensor))
        return answers[-1]

    monkeypatch.setattr("lrkit.search.joint.on_host", record)
    expected = search(settings, as_espnet, torch.device("cpu"))
    assert all(expected) and len(answers) <= max(LENGTHS) + 1
    monkeypatch.setattr("lrkit.search.joint.on_host", lambda _: answers.pop(0))
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert search(settings, as_espnet, torch.device("meta")) == expected
