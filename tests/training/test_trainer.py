import itertools
import json

import pytest
import torch
from safetensors.torch import load_file
from support import lrkit, tiny_options, write_files
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.tasks.recognition import RecognitionTask
from lrkit.training.optimizer import orthogonalise

SHORT = "train.epochs=3", "train.average=2"
EVERY_STEP = "train.checkpoint_minutes=0", "train.epochs=2", "model.members=2"
PHASES = "train.phases={frozen: {freeze: [frontend], stored_features: true}, free: {rate: 0.5}}"


@pytest.fixture
def few(work):
    """`work` with a quarter of its training clips, for tests in which nothing has to be learned."""
    write_data_dir(work / "data/train", read_data_dir(work / "data/train")[::4])
    return work


def train(out, *changes, options=(), status=0):
    data = "--train", "data/train", "--dev", "data/dev", "--device", "cpu"
    return lrkit(
        "train", *tiny_options(*SHORT, *changes), *data, "--out", out, *options, status=status
    ).err


def tamper_with_losses(patch, change):
    steps, losses = itertools.count(1), RecognitionTask.losses
    patch.setattr(
        RecognitionTask, "losses", lambda task, batch: losses(task, change(next(steps), batch))
    )


@pytest.mark.parametrize(
    ("changes", "last_step", "epoch"),
    [
        (EVERY_STEP, 19, 2),
        ((PHASES, "train={checkpoint_minutes: 0, epochs: 2, sampling: {start: 0.5}}"), 5, 1),
    ],
)
def test_resuming_gives_the_very_same_weights(few, monkeypatch, changes, last_step, epoch):
    options = ["--init", "exp/lite/pretrain"]
    train("unbroken", *changes, options=options)

    def interrupt(step, batch):
        if step == last_step:
            raise KeyboardInterrupt
        return batch

    with monkeypatch.context() as patch:
        tamper_with_losses(patch, interrupt)
        train("broken", *changes, options=options, status=130)
    assert "not finished" in lrkit("decode", "--model", "broken", status=1).err
    assert f"resuming at epoch {epoch}" in train("broken", *changes, options=options)
    for name in "model.safetensors", "history.json":
        assert (few / "broken" / name).read_bytes() == (few / "unbroken" / name).read_bytes()


def test_leaves_curves_events_a_log_and_the_best_epochs(trained):
    exp = trained / "exp/lite"
    history = json.loads((exp / "history.json").read_text())
    events = EventAccumulator(str(exp / "tensorboard")).Reload().Scalars("dev/loss")
    assert [e.value for e in events] == pytest.approx([row["dev/loss"] for row in history])
    assert (exp / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "starting from the frontend" in (exp / "log/train.log").read_text()
    chosen = json.loads((exp / "model.json").read_text())["chosen"]
    ranked = sorted(history, key=lambda row: row["dev/loss"])
    assert set(chosen["epochs"]) <= {row["epoch"] for row in ranked[:5]}
    assert chosen["dev_loss"] <= ranked[0]["dev/loss"] + 1e-6


def test_an_experiment_is_never_reused_under_other_settings_or_data(few):
    train("a")
    weights = (few / "a/model.safetensors").read_bytes()
    assert "up to date" in train("a", "search.beam=3")
    assert "train.epochs was 3, not 1" in train("a", "train.epochs=1", status=1)
    text = few / "data/train/text"
    text.write_text(text.read_text().replace("\n", " extra\n", 1))
    assert "the training data changed" in train("a", status=1)
    assert (few / "a/model.safetensors").read_bytes() == weights
    train("a", "train.epochs=1", options=["--overwrite"])
    assert "extra" in (few / "a/tokens.txt").read_text()


def test_a_bad_batch_is_skipped_and_leaves_no_trace(few, monkeypatch):
    def poisoned(batch):
        return batch._replace(clips={"video": batch.clips["video"] * torch.nan})

    with monkeypatch.context() as patch:
        tamper_with_losses(patch, lambda step, batch: poisoned(batch) if step == 2 else batch)
        assert "skipped 1 batches" in train("a", "train.epochs=1")
    assert all(t.isfinite().all() for t in load_file("a/model.safetensors").values())
    tamper_with_losses(monkeypatch, lambda step, batch: poisoned(batch))
    assert "no batch of epoch 1 had a finite loss" in train("b", status=1)


def test_init_keeps_all_but_the_layers_of_other_tokens(few):
    frozen = "train.epochs=1", "train.optimizer.learning_rate=1e-9"
    train("chars", *frozen, "tokens.unit=char", options=["--init", "exp/lite"])
    old, new = load_file("exp/lite/model.safetensors"), load_file("chars/model.safetensors")
    torch.testing.assert_close(
        new["members.0.encoder.norm.weight"], old["members.0.encoder.norm.weight"]
    )
    assert new["members.0.ctc_output.weight"].shape != old["members.0.ctc_output.weight"].shape
    assert "other sizes" in train(
        "wide", "model.width=64", options=["--init", "exp/lite"], status=1
    )


def test_newton_schulz_approaches_the_polar_factor():
    matrices = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    gains = left.mT @ orthogonalise(matrices) @ right.mT
    assert (gains - torch.eye(16)).abs().max() < 0.35


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_trained_on_cuda_decodes_on_the_cpu(work):
    assert "on cuda" in train("gpu", options=["--device", "cuda"])
    lrkit("decode", "--model", "gpu", "--device", "cpu")
    assert len((work / "gpu/decode_test/text").read_text().splitlines()) == 10


def test_files_of_other_programs_are_left_alone(work):
    write_files(work / "mine/checkpoints", precious="weights")
    assert "other files (checkpoints)" in train("mine", options=["--overwrite"], status=1)
    assert (work / "mine/checkpoints/precious").exists()


def test_a_replaced_model_leaves_no_old_decoding_to_score(few):
    lrkit("decode", "--model", "exp/lite")
    assert "%WER" in lrkit("score").out
    train("exp/lite", "train.epochs=1", options=["--overwrite"])
    assert "no decoding" in lrkit("score", status=1).err


@pytest.mark.parametrize("stored", ["true", "false"])
def test_a_frozen_part_keeps_its_weights_and_statistics(work, stored):
    phase = f"train.phases.only={{freeze: [frontend, blocks.1], stored_features: {stored}}}"
    train("a", "train.epochs=1", phase, options=["--init", "exp/lite"])
    old, new = load_file("exp/lite/model.safetensors"), load_file("a/model.safetensors")
    same = {name for name in old if torch.equal(old[name], new[name])}
    assert same == {name for name in old if ".frontend." in name or ".blocks.1." in name}
    assert json.loads((work / "a/model.json").read_text())["chosen"]["dev_error"] < 40


def test_phases_run_in_order_and_the_last_gives_the_weights(few):
    messages = train("a", PHASES, "train.epochs=4", options=["--init", "exp/lite"])
    assert messages.index("phase frozen") < messages.index("storing") < messages.index("phase free")
    assert set(json.loads((few / "a/model.json").read_text())["chosen"]["epochs"]) <= {3, 4}
    assert not (few / "a/checkpoints").exists()


def test_freezing_needs_a_part_that_exists_and_has_learned(few):
    assert "no trained frontend to freeze" in train("a", PHASES, "train.epochs=2")
    wrong = "train.phases.only.freeze=[front_end]"
    assert "no part 'front_end'" in train("b", wrong, options=["--init", "exp/lite"], status=2)


def test_training_stops_when_dev_gains_no_more(few):
    still = (
        "train.optimizer={kind: sgd, learning_rate: 1.0e-20}",
        "train.phases.a.freeze=[frontend]",
    )
    train("a", *still, "train={epochs: 50, stop: {after: 2}}", options=["--init", "exp/lite"])
    assert len(json.loads((few / "a/history.json").read_text())) == 3
