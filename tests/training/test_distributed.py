"""Training under torchrun, with two gloo processes."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from support import INSTALLED, lrkit, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir

STEADY = (
    "augment={mirror: 0, rotate: 0, shift: 0, zoom: 0, speed: 0, trim: 0, swapped_copies: 0}",
    "model={members: 2, encoder: {dropout: 0}, decoder: {dropout: 0}, frontend: {dropout: 0}}",
    "train={epochs: 2, average: 1, optimizer: {kind: sgd, learning_rate: 0.05}}",
    "train.phases={stored: {freeze: [frontend], stored_features: true}, live: {}}",
)


@pytest.fixture
def few(work):
    write_data_dir(work / "data/train", read_data_dir(work / "data/train")[::3])
    return work


def training(out, *changes):
    data = "--train", "data/train", "--dev", "data/dev", "--init", "exp/lite/pretrain"
    return "train", *tiny_options(*STEADY, *changes), *data, "--device", "cpu", "--out", out


def torchrun(arguments):
    command = [INSTALLED / "torchrun", "--standalone", "--nproc-per-node", "2", "-m", "lrkit"]
    return subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True)


def assert_alike(first, second):
    weights, others = (load_file(f"{out}/model.safetensors") for out in (first, second))
    torch.testing.assert_close(weights, others, atol=2e-5, rtol=1e-4)
    rows = (json.loads(Path(out, "history.json").read_text()) for out in (first, second))
    for row, other in zip(*rows, strict=True):
        assert row == pytest.approx(other, rel=1e-4)


def test_two_processes_match_one_on_the_same_global_batch(few):
    four = "train.batches_per_step=4"
    run = torchrun(training("two", four))
    lrkit(*training("one", four))
    messages = run.communicate()[1]
    assert run.returncode == 0, messages
    assert_alike("one", "two")
    before, after = (load_file(f"{out}/model.safetensors") for out in ("exp/lite/pretrain", "two"))
    seen = [n for weights in (before, after) for key, n in weights.items() if "batches_tr" in key]
    assert min(seen[-4:]) > seen[0], "the batch norms of both members should have learned"
    history = json.loads((few / "two/history.json").read_text())
    assert any(row["steps"] % 4 for row in history), "the last step should be short of batches"
    assert messages.count("epoch 1/2") == (few / "two/log/train.log").read_text().count("epoch 1/2")
    assert messages.count("epoch 1/2") == len(list((few / "two/tensorboard").iterdir())) == 1


def test_a_killed_rank_loses_only_what_came_after_the_checkpoint_and_one_process_goes_on(few):
    changes = "train={batches_per_step: 2, checkpoint_minutes: 0, epochs: 4}", "train.average=2"
    lrkit(*training("whole", *changes))
    run, checkpoint = torchrun(training("broken", *changes)), few / "broken/checkpoints"
    while not (checkpoint / "last.safetensors").exists():
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.005)
    children = Path(f"/proc/{run.pid}/task").glob("*/children")
    os.kill(max(int(pid) for file in children for pid in file.read_text().split()), signal.SIGKILL)
    run.communicate()
    assert run.returncode != 0
    with safe_open(checkpoint / "last.safetensors", "pt") as file:
        position = json.loads(file.metadata()["position"])
    messages = lrkit(*training("broken", *changes)).err
    assert f"resuming at epoch {position['epoch']}, batch {position['step']}" in messages
    assert re.findall(r"epoch (\d)/4", messages) == list(map(str, range(position["epoch"], 5)))
    assert_alike("whole", "broken")


def test_compiled_blocks_learn_the_same(few):
    with torch.compiler.set_stance(force_backend="eager"):
        short = ("model={members: 1, encoder: {kind: transformer, layers: 1, dropout: 0}}",)
        short += "model.encoder={heads: 2, feed_forward: 32}", "train.batch_frames=2000"
        lrkit(*training("compiled", *short, "train.compile=true"))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    lrkit(*training("plain", *short))
    assert_alike("plain", "compiled")
