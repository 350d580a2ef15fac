"""Models that hear, and decoding under other conditions."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ffmpeg, lrkit, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.data.tables import read_table
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Language

pytestmark = pytest.mark.usefixtures("hearing")
DATA = "--train", "data/train", "--dev", "data/dev"


def error_rate(*options, model="exp/av"):
    lrkit("decode", "--model", model, *options)
    return json.loads(lrkit("score", "--json").out)["error_rate"]


def test_one_network_reads_lips_audio_or_both(work):
    assert max(error_rate("--modality", modality) for modality in ("video", "audio", "av")) < 30
    noise = "--noise", "babble", "--snr", -15
    assert error_rate("--modality", "audio", *noise) > 50
    assert (work / "exp/av/decode_test_audio_babble-15dB/text").exists()
    assert not (work / "exp/av/decode_test").exists()
    assert error_rate("--av-shift", 15) > error_rate()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--modality audio", "trained on video alone"),
        ("--noise white --snr 0", "changes nothing"),
        ("--av-shift 2", "both video and audio"),
        ("--snr 0", "go together"),
    ],
)
def test_conditions_that_would_change_nothing_are_refused(work, options, cause):
    assert cause in lrkit("decode", "--model", "exp/lite", *options.split(), status=2).err


def test_utterances_without_video_serve_audio_models(work):
    utterances = read_data_dir(work / "data/train")
    write_data_dir(
        work / "data/train", [*utterances[:20], *(replace(u, video=None) for u in utterances[20:])]
    )
    assert "kept 60" in lrkit("extract", "data/train", *tiny_options(), "--jobs", 1).err
    seeing = lrkit("train", *tiny_options("train.epochs=1"), *DATA, "--out", "exp/v").err
    assert "using 20 of 60" in seeing and "video.scp" in (work / "exp/v/unused").read_text()
    for modality, epochs in ("av", 1), ("audio", 8):
        options = tiny_options(f"model.modality={modality}", f"train.epochs={epochs}")
        lrkit("train", *options, *DATA, "--out", f"exp/new_{modality}")
        assert not (work / f"exp/new_{modality}/unused").read_text()
    assert error_rate(model="exp/new_audio") < 30


def test_transcribe_uses_the_modalities_that_a_file_has(work):
    utterance = read_data_dir(work / "data/test")[0]
    both = ffmpeg(
        "-i",
        utterance.video,
        "-i",
        utterance.audio,
        "-map",
        "0:v",
        "-map",
        "1:a",
        "-c",
        "copy",
        "both.mkv",
    )
    files = {
        "av": both,
        "video": ffmpeg("-i", both, "-an", "-c", "copy", "silent.mkv"),
        "audio": ffmpeg("-i", both, "-vn", "sound.wav"),
    }
    for modality, file in files.items():
        lrkit("decode", "--model", "exp/av", "--modality", modality, "--out", modality)
        outcome = lrkit("transcribe", file, "--model", "exp/av")
        assert outcome.out.strip() == read_table(Path(modality, "text"))[utterance.id]
        assert ("alone" in outcome.err) == (modality != "av")
    assert "no such file" in lrkit("transcribe", "gone.mp4", "--model", "exp/av", status=1).err


@pytest.mark.parametrize("average", ["features", "logits"])
def test_test_time_augmentation_averages_what_it_says(trained, average):
    model = TrainedRecognizer(trained / "exp/lite")
    model.tta = model.tta.replace(copies=1, mirror=1, shift=0, average=average)
    features, (member,) = model.held_out_data(None, "dev"), model.members
    clip = features.clip(features.kept[0])
    (inputs, mask), start = model.inputs(clip), torch.zeros(1, 1, dtype=torch.long)
    with torch.no_grad():
        seen = [
            member.frontend(video, mask) for video in (inputs["video"], inputs["video"].flip(-1))
        ]
        copies = [
            member.encode({"video": f}, mask)
            for f in ([sum(seen) / 2] if average == "features" else seen)
        ]
        ctc = torch.cat([member.ctc_output(streams[0].hidden) for streams in copies]).mean(0)
        first = torch.cat([member.decoder(start, streams)[0] for streams in copies]).mean(0)
    encoding = model.encode(clip)
    np.testing.assert_allclose(encoding.ctc[0], ctc.log_softmax(-1), atol=1e-3)
    scorer = Searcher(model, Language())._scorer("attention", [encoding])
    tokens = np.arange(len(first))
    found = scorer.score(scorer.start(1), 0 * tokens, tokens)
    np.testing.assert_allclose(found, first.log_softmax(-1), atol=1e-3)


def test_a_model_of_one_sense_starts_one_of_both(work):
    frozen = "train.epochs=1", "train.phases.a.freeze=[frontend, audio_encoder]"
    options = tiny_options("model.modality=av", *frozen)
    messages = lrkit("train", *options, *DATA, "--out", "both", "--init", "exp/lite").err
    assert "other sizes: members.0.ctc_output" in messages
    assert "starting from the frontend, encoder, decoder of" in messages
    assert "no trained audio_encoder to freeze" in messages


def test_unusable_video_does_not_stop_an_audio_model(work):
    directory = work / "data/dev"
    write_data_dir(directory, [replace(u, video="gone.mp4") for u in read_data_dir(directory)])
    assert "only 0 of 8" in lrkit("extract", directory, *tiny_options(), "--jobs", 1, status=1).err
    lrkit("extract", directory, "--model", "exp/av", "--jobs", 1)
    assert error_rate("--data", directory) < 30


def test_tuning_stores_other_test_time_augmentation(work):
    lrkit("tune", "--model", "exp/lite", "--set", "tta.copies=2")
    assert TrainedRecognizer(work / "exp/lite").tta.copies == 2
