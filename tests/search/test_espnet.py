import importlib.util

import numpy as np
import pytest
import torch
from support import require


@pytest.fixture
def peer():
    require(importlib.util.find_spec("espnet"), "needs ESPnet; utils/references.sh installs it")
    return importlib.import_module("espnet_peer")


@pytest.mark.parametrize(
    ("tokens", "beam", "ctc_weight", "bonus"),
    [
        (9, 8, 0.3, 0),
        (30, 4, 0.3, 0),
        (30, 10, 0.5, 1.5),
        (200, 6, 0.1, 0),
        (30, 5, 0, 2),
        (12, 1, 1, 0),
    ],
)
def test_the_joint_search_gives_espnets_n_best_and_scores(peer, tokens, beam, ctc_weight, bonus):
    torch.manual_seed(tokens + beam)
    decoder, utterances = peer.random_decoder(2, 16, 2, 32, tokens), []
    for frames in 9, 24, 2, 15:
        logits = 3 * torch.randn(frames, tokens)
        logits[:, 0] += 6
        utterances.append((torch.randn(frames, 16), logits.log_softmax(-1).numpy()))
    ours = peer.search_with_lrkit(decoder, utterances, beam, ctc_weight, bonus)
    theirs = peer.search_with_espnet(
        peer.copy_decoder(decoder), utterances, beam, ctc_weight, bonus
    )
    for own, other in zip(ours, theirs, strict=True):
        assert own and [said for said, _ in own] == [said for said, _ in other]
        np.testing.assert_allclose([s for _, s in own], [s for _, s in other], atol=1e-3)
