import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import lrkit, tiny_config, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.features.records import pack_audio, pack_video, unpack_audio, unpack_video
from lrkit.features.store import FeatureSet

CROP = tiny_config().crop


@pytest.mark.parametrize("shape", [(60, 96, 96, 1), (27, 25, 33, 3), (1, 8, 8, 1)])
def test_any_stretch_comes_back_nearly_as_it_was(shape):
    rng, (frames, rows, columns, colours) = np.random.default_rng(0), np.indices(shape)
    crops = (127.5 + 127.5 * np.sin(frames / 3 + rows / 9 + columns / 7 + colours)).astype(np.uint8)
    packed = pack_video(crops)
    whole = unpack_video(packed, shape, slice(None))
    assert np.abs(whole.astype(int) - crops).mean() < 1
    for start in rng.integers(len(crops), size=8):
        part = slice(start, start + rng.integers(1, 30))
        np.testing.assert_array_equal(unpack_video(packed, shape, part), whole[part])


def test_even_noise_stays_within_150_mb_an_hour():
    noise = np.random.default_rng(0).integers(256, size=(29, 96, 96, 1), dtype=np.uint8)
    stored = pack_video(noise).nbytes + pack_audio(np.zeros(29 * 640, np.int16)).nbytes
    assert stored / 29 * 25 * 3600 < 140e6


def test_audio_is_within_mu_laws_error():
    audio = np.arange(-32768, 32768).astype(np.int16)
    errors = np.abs(unpack_audio(pack_audio(audio)).astype(int) - audio)
    assert (errors <= 4 + 0.023 * np.abs(audio.astype(int))).all() and errors[32768] == 0


def test_a_model_reads_both_forms_alike(work):
    def error_rate():
        assert "up to date" not in lrkit("decode", "--model", "exp/lite").err
        return json.loads(lrkit("score", "--json").out)["error_rate"]

    def size():
        return sum(shard.stat().st_size for shard in work.glob("data/test/feats/*/*.shard"))

    lossless, before, digests = (
        error_rate(),
        size(),
        FeatureSet(work / "data/test", CROP).clip_digests,
    )
    lrkit("extract", "data/test", *tiny_options(), "--store", "compact", "--jobs", 1)
    assert size() < 0.55 * before and error_rate() == pytest.approx(lossless, abs=3)
    assert FeatureSet(work / "data/test", CROP).clip_digests == digests
    assert "up to date" in lrkit("extract", "data/test", *tiny_options()).err
    lrkit("extract", "data/test", *tiny_options(), "--store", "lossless", "--jobs", 1)
    assert size() == before


def test_features_whose_video_is_gone_are_not_lost_by_a_change_of_form(work):
    first = read_data_dir(work / "data/dev")[0]
    video = shutil.copy(first.video, work)
    write_data_dir(work / "data/dev", [type(first)("a", "s", "x", video, video)])
    lrkit("extract", "data/dev", *tiny_options())
    Path(video).unlink()
    assert (
        "stay as they are"
        in lrkit("extract", "data/dev", *tiny_options(), "--store", "compact").err
    )
    assert len(FeatureSet(work / "data/dev", CROP).kept) == 1
