"""What version 0.4.0 stored: a GRID model, and features of six clips whose videos are gone."""

import json
import shutil
from pathlib import Path

import pytest
from support import lrkit, require

from lrkit.data.tables import read_table


@pytest.fixture
def released(real_clips, tmp_path, monkeypatch):
    require((real_clips / "released").is_dir(), "needs files of 0.4.0; see docs/development.md")
    monkeypatch.chdir(shutil.copytree(real_clips / "released", tmp_path / "released"))
    return read_table(Path("data-0.4.0/text"))


def test_the_model_reads_the_stored_features(released):
    lrkit("decode", "--model", "lite-0.4.0", "--data", "data-0.4.0", "--out", "decoded")
    assert read_table(Path("decoded/text")) == released
    score = json.loads(lrkit("score", "data-0.4.0/text", "decoded/text", "--json").out)
    assert (score["words"], score["error_rate"]) == (36, 0)


def test_the_model_reads_the_clips_from_video(released, real_clips):
    videos = [next(real_clips.glob(f"grid/s1/{name[4:]}.*")) for name in released]
    printed = lrkit("transcribe", *videos, "--model", "lite-0.4.0").out
    assert [line.split("\t")[1] for line in printed.splitlines()] == list(released.values())
