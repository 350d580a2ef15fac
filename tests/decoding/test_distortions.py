"""Decoding changed copies of the videos."""

import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from support import ffmpeg, lrkit

from lrkit.core.errors import MediaError
from lrkit.data.directory import Segment, Utterance, read_data_dir, write_data_dir
from lrkit.decoding.conditions import held_out_data
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import ModelDir
from lrkit.features import distorted
from lrkit.features.store import FeatureSet
from lrkit.media.distortions import DISTORTIONS, write_distorted
from lrkit.media.video import Video


def score():
    return json.loads(lrkit("score", "--json").out)


@pytest.mark.parametrize("name", DISTORTIONS)
def test_a_copy_lasts_as_long_and_differs(corpus, tmp_path, name):
    video = Video(Path(read_data_dir(corpus / "data/test")[0].video))
    write_distorted(video, name, path := tmp_path / "copy.mp4", np.random.default_rng(0))
    before, after = (np.stack([f.pixels() for f in v]) for v in (video, Video(path)))
    assert abs(len(before) - len(after)) <= 1
    with av.open(path) as container:
        assert container.streams.video[0].average_rate == (15 if name == "15fps" else 25)
    assert after.shape[1:] == tuple(
        n // (2 if name == "half_size" else 1) for n in before.shape[1:]
    )
    assert not np.array_equal(before[:10], after[:10])


def test_the_crops_come_from_the_copy_of_the_segment(trained):
    features = held_out_data(ModelDir(trained / "exp/lite"), None, "test", "video")
    whole = features.kept[0]
    part = replace(whole, segment=Segment(whole.id, 0.4, 0.8))
    crops = distorted.distorted_crops(features, part, "overexposed", np.random.default_rng(0))
    expected = (1.6 * features.video(whole)[10:20]).clip(max=255)
    assert len(crops) == features.frames(whole)
    assert np.abs(crops[:10] - expected).mean() < 0.3 * np.abs(expected * 0.6 / 1.6).mean()


def test_a_lost_face_scores_as_deletions(work, monkeypatch):
    lrkit("decode", "--model", "exp/lite", "--distort", "15fps")
    assert (work / "exp/lite/decode_test_15fps/text").exists() and score()["error_rate"] < 40

    def lost(video, *_):
        raise MediaError(f"{video.path}: no face found")

    monkeypatch.setattr(distorted, "crop_mouth", lost)
    messages = lrkit("decode", "--model", "exp/lite", "--distort", "mirrored").err
    assert "once distorted, no face found" in messages
    assert score()["deletions"] == score()["words"]
    assert "side_lit" in lrkit("decode", "--model", "exp/lite", "--distort", "dark", status=2).err


@pytest.mark.parametrize(("face", "name"), [(1, "dim"), (2, "mirrored")])
def test_the_copy_is_read_from_the_extracted_face(real_clips, finder, tmp_path, face, name):
    left, right = sorted(real_clips.glob("faces/*.mpg"))[:2]
    both = ffmpeg("-i", left, "-i", right, "-lavfi", "hstack", "-t", "0.6", tmp_path / "a.mp4")
    write_data_dir(tmp_path / "data", [Utterance("a", "a", "hi", video=str(both))])
    lrkit("extract", tmp_path / "data", "--config", "lite", "--face", face, "--jobs", 1)
    features = FeatureSet(tmp_path / "data", load_config("lite").crop)
    crops = distorted.distorted_crops(features, features.kept[0], name, np.random.default_rng(0))
    stored = features.video(features.kept[0])[:, :, :: -1 if name == "mirrored" else 1]
    assert np.corrcoef(crops.ravel(), stored.ravel())[0, 1] > 0.85
