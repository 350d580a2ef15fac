import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mine import clips_of
from support import lrkit

from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import ModelDir
from lrkit.media.faces import lip_shapes
from lrkit.sync import lips
from lrkit.sync.model import PRETRAINED, load_sync_model, pretrained_model

FORMAT_1 = Path(__file__).with_name("format1")
"""A tiny `syncnet` with random weights, as lrkit 0.4.0 stored it."""
AUDIO = (np.arange(6400) ** 2 % 2003 - 1000).astype(np.int16).reshape(10, 640)


def test_a_network_on_pixels_gives_the_scores_that_it_gave_in_0_4_0():
    crops = (np.arange(10 * 256) ** 2 % 251).astype(np.uint8).reshape(10, 16, 16, 1)
    network = ModelDir(FORMAT_1).load("sync_network")
    pairs = zip(
        network.encode_clip("audio", AUDIO), network.encode_clip("video", crops), strict=True
    )
    assert [(a * v).sum() for a, v in pairs] == pytest.approx([5.91507, 0.00029], abs=1e-3)
    assert load_sync_model(FORMAT_1, "cpu").encode_audio(AUDIO).shape == (10, 8)


def test_the_shipped_model_is_its_recipes_and_an_ordinary_model_directory():
    stored, recipe = ModelDir(PRETRAINED).config, load_config("lipsync")
    assert (stored.sync, stored.crop) == (recipe.sync, recipe.crop)
    vectors = load_sync_model(PRETRAINED, "cpu").encode_audio(AUDIO)
    np.testing.assert_array_equal(vectors, pretrained_model().encode_audio(AUDIO))
    assert "CC BY 4.0" in (PRETRAINED / "NOTICE").read_text()


def test_the_layers_are_torchs_convolutions():
    stream = ModelDir(PRETRAINED).load("sync_network").member(0).audio.requires_grad_(False)
    frames = np.random.default_rng(0).normal(size=(20, lips.AUDIO_SIZE)).astype(np.float32)
    first, second, third = stream
    expected = third(second(first(torch.tensor(frames).T).relu()).relu()).T
    found = lips.embed(frames, [(layer.weight.numpy(), layer.bias.numpy()) for layer in stream])
    np.testing.assert_allclose(found, torch.nn.functional.normalize(expected), atol=1e-5)


def test_lip_shapes_do_not_change_as_the_head_turns_or_comes_closer():
    rng = np.random.default_rng(0)
    head, turn = rng.normal(size=(68, 3)), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    x, y, z = np.stack([head, 40 * head @ turn + 100]).transpose(2, 0, 1)
    np.testing.assert_allclose(*lip_shapes(x + 1j * y, z), atol=1e-3)


def test_syncing_needs_no_torch():
    code = "import sys, lrkit.cli.main, lrkit.sync.offset; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_sync_network_learns_from_a_data_directory(work):
    options = "--config", "syncnet", "--size", "small", "--set", "crop={width: 24, height: 16}"
    lrkit("extract", "data/train", "data/dev", *options, "--jobs", 1)
    lrkit("train", *options, "--train", "data/train", "--dev", "data/dev", "--out", "sync")
    assert json.loads((work / "sync/model.json").read_text())["chosen"]["dev_error"] <= 25
    assert "a recognizer is needed" in lrkit("decode", "--model", "sync", status=1).err


def test_one_learns_from_landmarks_too(real_clips, finder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clips = clips_of(real_clips, held=False)[0][::60]
    for split, own in ("train", clips[:8]), ("dev", clips[8:11]):
        Path(split).mkdir()
        for table in "video.scp", "wav.scp":
            Path(split, table).write_text("".join(f"{clip.stem} {clip}\n" for clip in own))
        Path(split, "utt2spk").write_text("".join(f"{clip.stem} s1\n" for clip in own))
        lrkit("data", "fix", split)
    options = "--config", "lipsync", "--set", "sync={epochs: 3, min_batches: 30, members: 1}"
    lrkit("extract", "train", "dev", *options, "--jobs", 1, "--store", "compact")
    lrkit("train", *options, "--train", "train", "--dev", "dev", "--out", "exp")
    assert json.loads(Path("exp/model.json").read_text())["chosen"]["dev_error"] < 50
    assert json.loads(lrkit("sync", clips[0], "--model", "exp", "--json").out)["offset"] == 0
    wrong = lrkit("info", "lite", "--set", "crop.mode=landmarks", status=2)
    assert "only a sync network" in wrong.err
