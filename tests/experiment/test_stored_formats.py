"""What earlier releases stored must keep opening."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import StoredSetups
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import WEIGHTS, ModelDir
from lrkit.features.store import feature_dir

FORMAT_1 = Path(__file__).with_name("format1")
"""A tiny `lite`, trained on synthetic clips, with every setting that lrkit 0.4.0 stored."""


def test_a_format_1_model_gives_the_scores_that_it_gave_then():
    model = TrainedRecognizer(FORMAT_1, "cpu")
    language, settings = StoredSetups(model.files).choose(None, None)
    crops = (np.arange(20 * 12 * 16) ** 2 % 251).astype(np.uint8).reshape(20, 12, 16, 1)
    best = Searcher(model, language).search([model.encode({"video": crops})], settings)[0][0]
    expected = {"ctc": -0.95943, "attention": -1.93899, "word_states": -0.95473}
    assert best.tokens == (3,) and best.shares == pytest.approx(expected, abs=1e-4)


def test_format_1_features_are_looked_for_where_they_were_stored():
    assert (
        feature_dir(Path(), load_config(FORMAT_1 / "config.yaml").crop).name == "896eeca709d2039d"
    )


def test_a_loaded_model_is_not_changed_by_copying_over_its_file(tmp_path):
    model = ModelDir(shutil.copytree(FORMAT_1, tmp_path / "exp"))
    network, file = model.load("recognizer"), model.path / WEIGHTS
    file.write_bytes(bytes(file.stat().st_size))
    stored = ModelDir(FORMAT_1).weights()
    assert all(tensor.equal(stored[name]) for name, tensor in network.state_dict().items())
