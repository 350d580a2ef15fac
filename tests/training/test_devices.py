"""What a GPU needs of training. The meta device has no values, so it shows this without one."""

import json
import sys
import traceback
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import SYSTEMS, lrkit, tiny_options
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lrkit.core.errors import LrkitError
from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.experiment.config import load_config
from lrkit.models.recognizer import Recognizer
from lrkit.tasks.recognition import RecognitionTask
from lrkit.training.loading import Loader
from lrkit.training.recompute import checkpoint_activations
from lrkit.training.step import TrainStep

aten = torch.ops.aten
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)
DATA = "--train", "data/train", "--dev", "data/dev"


class Stepped(BaseException):
    """Ends a command once its steps have been checked."""


class LikeAGpu(TorchDispatchMode):
    """Refuses mixed devices and copies that would wait. Reading a value fails by itself."""

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        named = named or {}
        tensors = [x for x in tree_leaves((arguments, named)) if isinstance(x, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim}
        assert len(devices) <= 1, f"{function} mixes devices"
        if function is aten._to_copy.default and devices == {"cpu"}:
            assert named.get("non_blocking") or str(named.get("device")) != "meta", "it would wait"
        if function is aten.lift_fresh.default:
            assert devices != {"meta"}, "a tensor from Python's numbers would wait"
        if devices == {"meta"} and function.overloadpacket in (aten.index, aten.index_put_):
            assert all(i is None or i.dtype != torch.bool for i in arguments[1]), "it would wait"
        if function.overloadpacket in (aten._ctc_loss_backward, aten._fused_sgd_):  # none for meta
            return torch.empty_like(tensors[1]) if "ctc" in str(function) else None
        return function(*arguments, **named)


def step_on_meta(step, batch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **named: nullcontext())
    for name in "adam", "sgd":
        monkeypatch.setattr(sys.modules[f"torch.optim.{name}"], "_device_dtype_check_for_fused", id)
    with LikeAGpu():
        step.step(range(1), [batch])


def step_on_cuda(step, batch, monkeypatch):
    """Torch's own CTC loss waits, in both directions."""
    waits = []
    step.step(range(1), [batch])
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda text, *rest: waits.append((text, traceback.extract_stack()))
        torch.cuda.set_sync_debug_mode("warn")
        outcome = step.step(range(1), [batch])
        torch.cuda.set_sync_debug_mode("default")
    allowed = {"ctc_loss", "backward"} if "ctc" in outcome.losses() else set()
    stacks = (stack for text, stack in waits if "called a synchronizing" in str(text))
    assert not [stack[-6:] for stack in stacks if allowed.isdisjoint(f.name for f in stack)]


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    work = tmp_path_factory.mktemp("devices")
    sizes = "--vocabulary", 8, "--train", 6, "--dev", 4, "--test", 1
    lrkit("prep", "demo", work / "data", "--lexicon", "cmudict", *sizes, "--jobs", 1)
    return work


SPOTTING = "kws={lexicon: data/lexicon.txt, split: null, phonemes: 1, test_phonemes: 1}"
SHORT = "train={batch_frames: 24, curriculum: {share: 0.5, words: [1]}}", "pretrain.batch_frames=30"


@pytest.mark.parametrize("device", ["meta", CUDA])
@pytest.mark.parametrize(
    ("command", "name", "change"),
    [
        *(("train", name, "seed=1") for name in SYSTEMS),
        *(("train", name, "model.modality=av") for name in ("wlas", "conformer")),
        ("train", "tm_ctc", "model.modality=audio"),
        ("train", "tm_seq2seq", "train={activation_checkpointing: true, optimizer: {kind: sgd}}"),
        ("pretrain", "tm_ctc", "pretrain.boundaries=0.5"),
        ("kws train", "kws", SPOTTING),
        ("train", "syncnet", "sync.members=1"),
    ],
)
def test_a_step_never_waits_for_the_device(english, monkeypatch, device, command, name, change):
    def check(task, settings, *rest):
        loader = Loader(task, 0, torch.device("cpu"), 0)
        loader.plan(1)
        step = TrainStep(task, settings, torch.device(device))
        step.begin_epoch(())
        {"meta": step_on_meta, "cuda": step_on_cuda}[device](step, *loader.load([0]), monkeypatch)
        unused = [name for name, weight in task.network.named_parameters() if weight.grad is None]
        assert task.leaves_weights_out or not unused
        raise Stepped

    monkeypatch.chdir(english)
    monkeypatch.setattr("lrkit.training.run.Trainer", check)
    sets = [part for setting in (*SHORT, change) for part in ("--set", setting)]
    system = "--config", name, "--size", "small", *sets
    lrkit("extract", "data/train", "data/dev", *system, "--jobs", 1)
    with pytest.raises(Stepped):
        lrkit(*command.split(), *system, *DATA, "--out", name, "--overwrite")


@pytest.fixture
def few(work):
    write_data_dir(work / "data/train", read_data_dir(work / "data/train")[::4])


def train(out, *changes, status=0):
    options = *tiny_options("train.epochs=2", *changes), "--init", "exp/lite", "--device", "cpu"
    return lrkit("train", *options, *DATA, "--out", out, status=status).err


def test_workers_and_activation_checkpointing_change_no_weight(few):
    phases = "train.phases={a: {freeze: [frontend], stored_features: true}, b: {}}"
    train("plain", phases)
    train("other", phases, "train={workers: 2, activation_checkpointing: true}")
    torch.testing.assert_close(
        *(load_file(f"{out}/model.safetensors") for out in ("plain", "other"))
    )
    assert "up to date" in train("other", phases)


def test_an_error_in_loading_keeps_its_message(few, monkeypatch):
    def damaged(*arguments):
        raise LrkitError("a.shard: damaged")

    monkeypatch.setattr(RecognitionTask, "load", damaged)
    assert train("a", status=1).rstrip().endswith("a.shard: damaged")


def test_training_and_dev_run_under_autocast(few, monkeypatch):
    seen, encode = set(), Recognizer.encode

    def watched(network, features, mask):
        streams = encode(network, features, mask)
        seen.add((network.training, network.ctc_output(streams[0].hidden).dtype))
        return streams

    monkeypatch.setattr(Recognizer, "encode", watched)
    train("half", "train={precision: bfloat16, epochs: 1, optimizer: {learning_rate: 1.0e-4}}")
    assert seen == {(True, torch.bfloat16), (False, torch.bfloat16)}
    assert load_file("half/model.safetensors")["members.0.ctc_output.bias"].dtype == torch.float32
    before, after = (json.loads(Path(m, "model.json").read_text()) for m in ("exp/lite", "half"))
    assert after["chosen"]["dev_loss"] == pytest.approx(before["chosen"]["dev_loss"], abs=0.1)


@pytest.mark.parametrize(
    ("name", "share"), [("tm_seq2seq", 0.5), ("conformer", 0.5), ("lipmva", 0.9)]
)
def test_recomputing_gives_the_same_gradients_and_statistics_and_keeps_less(name, share):
    config, results, kept = load_config(name, "small", ["model.modality=av"]), [], []
    for recomputes in False, True:
        torch.manual_seed(0)
        network = Recognizer(config.model, config.crop, 7, False)
        video = 255 * torch.rand(2, 9, config.crop.channels, config.crop.height, config.crop.width)
        if recomputes:
            checkpoint_activations(network)
        kept.append(0)

        def note(tensor):
            kept[-1] += tensor.nbytes * (not tensor.is_leaf)
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            streams = network(
                {"video": video, "audio": torch.randn(2, 9, 640)}, torch.tensor([9, 5])
            )
            network.decoder(torch.ones(2, 3).long(), streams).square().sum().backward()
        results.append([network.state_dict(), [weight.grad for weight in network.parameters()]])
    torch.testing.assert_close(*results)
    assert kept[1] < kept[0] * share
