import pytest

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
        ("crop.mode=fixed", "needs `face`"),
        ("model.width=161", "multiple of"),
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
        ("- a list", "a mapping"),
    ],
)
def test_a_file_is_plain_data(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(LrkitError, match=cause):
        load_config(tmp_path / "mine.yaml")
