import re

import pytest
from support import PUBLISHED

from lrkit.core.errors import LrkitError
from lrkit.experiment.config import load_config


def test_small_and_set_change_only_what_they_name():
    paper = load_config("lite")
    small = load_config("lite", "small", ["train.optimizer.learning_rate=1e-3"])
    assert small.model.width < paper.model.width and small.train.loss == paper.train.loss
    assert small.train.optimizer == paper.train.optimizer.replace(learning_rate=0.001)
    assert small.pretrain.optimizer == paper.pretrain.optimizer


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("train.epoch=3", "train: unknown key 'epoch'; did you mean 'epochs'"),
        ("train.epochs=many", "train.epochs: Input should be a valid integer"),
        ("train.epochs", "expected key=value"),
        ("model.encoder.kind=lstm", "model.encoder: unknown kind 'lstm'; the kinds are"),
        ("model.encoder.layer=2", "model.encoder: unknown key 'layer'; did you mean 'layers'"),
        ("train.phases.a.augment.miror=1", "train.phases.a.augment: unknown key 'miror'"),
        ("train.phases.a.stored_features=true", "needs `freeze"),
        ("model.frontend.pixels={mean: [0, 0, 0], deviation: [1]}", "need crop.colour"),
    ],
)
def test_a_wrong_change_names_the_key(change, cause):
    with pytest.raises(LrkitError, match=cause):
        load_config("lite", changes=[change])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: !!python/object/apply:os.getpid []", "mine.yaml:1: not valid YAML"),
        ("train: {epochs: 1}\ntrain: {average: 1}", "mine.yaml:2: .* 'train' is repeated"),
        ("base:", "`base` is empty"),
        ("- a list", "a mapping"),
    ],
)
def test_a_file_is_plain_data(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(LrkitError, match=cause):
        load_config(tmp_path / "mine.yaml")


def flatten(values, key=""):
    if not isinstance(values, dict):
        return {key[1:]: values}
    return {k: v for name in values for k, v in flatten(values[name], f"{key}.{name}").items()}


SIZES = "width|layers|channels|blocks|dense|heads|feed_forward|reach|embedding|attention|hidden"
MAY_SHRINK = re.compile(
    rf"crop\.|lm\.|.*({SIZES}|dropout|beam|copies)$"
    r"|.*\.(optimizer\..*|epochs|batch_frames|average|share|rate|words|word_samples|context)$"
)
AUXILIARY = (
    "model.word_states",
    "train.loss.word_states",
    "train.loss.sound",
    "train.loss.intermediate_ctc",
)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_small_size_keeps_every_mechanism(name):
    paper, small = (flatten(load_config(name, size).plain()) for size in ("paper", "small"))
    assert paper.keys() == small.keys()
    for key in paper.keys() - AUXILIARY:
        if paper[key] != small[key]:
            assert MAY_SHRINK.match(key), key
            assert small[key] or key == "pretrain.optimizer.warmup", key


def test_a_config_builds_on_its_base(tmp_path):
    (tmp_path / "a.yaml").write_text("base: lipnet\nseed: 5\nsmall: {model: {width: 32}}")
    (tmp_path / "b.yaml").write_text("base: a.yaml\nmodel: {encoder: {kind: transformer}}")
    mine, lipnet = load_config(tmp_path / "b.yaml", "small"), load_config("lipnet", "small")
    assert (mine.seed, mine.model.width, mine.model.encoder.kind) == (5, 32, "transformer")
    assert mine.model.frontend == lipnet.model.frontend
    (tmp_path / "a.yaml").write_text("base: b.yaml")
    with pytest.raises(LrkitError, match="its own `base`"):
        load_config(tmp_path / "b.yaml")
