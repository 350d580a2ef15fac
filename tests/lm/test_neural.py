import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import lrkit

from lrkit.experiment.model_dir import ModelDir
from lrkit.lm.lstm import LanguageModel
from lrkit.lm.transformer import TransformerLm
from lrkit.models.settings import LstmSettings, TransformerLmSettings
from lrkit.text.tokens import BLANK, END

SIZES = {"width": 8, "embedding": 6, "layers": 2}
NETWORKS = {
    "gru": lambda: LanguageModel(LstmSettings(cell="gru", **SIZES), 7),
    "transformer": lambda: TransformerLm(TransformerLmSettings(**SIZES), 7),
    "no positions": lambda: TransformerLm(TransformerLmSettings(positions=False, **SIZES), 7),
}


@torch.no_grad()
@pytest.mark.parametrize("kind", NETWORKS)
def test_cached_steps_equal_the_whole_pass_as_rows_branch_wait_and_die(kind, monkeypatch):
    monkeypatch.setattr("lrkit.lm.transformer.GROUP", 3)
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), NETWORKS[kind]()
    scorer = network.scorer()
    state, said = scorer.start(3), [[END]] * 3
    for step in range(12):
        rows = np.sort(rng.integers(len(said), size=rng.integers(1, 11)))
        tokens = rng.integers(7, size=len(rows)) * (step != 4)
        scorer.extend(state, rows[:1], np.array([2]))  # which must leave the state as it is
        state = scorer.extend(state, rows, tokens)
        said = [said[r] + [t] * (t != BLANK) for r, t in zip(rows, tokens.tolist(), strict=True)]
        for scores, sentence in zip(state.bounds, said, strict=True):
            logits = network(torch.tensor([sentence]))[0][0, -1]
            np.testing.assert_allclose(scores, logits.log_softmax(-1), atol=1e-5)


def test_a_transformer_lm_learns_and_serves_a_search(work):
    sizes = "network={width: 32, embedding: 16, layers: 1, feed_forward: 64}", "batch_frames=300"
    changes = [f"--set=lm.{change}" for change in (*sizes, "optimizer.learning_rate=0.01")]
    perplexities = []
    for epochs in 1, 6:
        command = (
            "lm",
            "transformer",
            "data/train",
            "--model",
            "exp/lite",
            "--out",
            "lm",
            "--overwrite",
        )
        lrkit(*command, *changes, "--set", f"lm.epochs={epochs}")
        perplexities.append(float(lrkit("lm", "ppl", "data/dev", "--lm", "lm").out.split()[1]))
    assert isinstance(ModelDir(Path("lm")).load("language_model"), TransformerLm)
    assert perplexities[1] < 0.9 * perplexities[0]
    lrkit("decode", "--model", "exp/lite", "--lm", "lm", "--out", "decoded")
    assert json.loads(lrkit("score", "decoded", "--json").out)["error_rate"] < 50
