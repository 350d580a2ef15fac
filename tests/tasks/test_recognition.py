import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import lrkit, tiny_config, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.features.store import FeatureSet
from lrkit.tasks.curriculum import CurriculumStage, steps_needed
from lrkit.tasks.recognition_data import RecognitionData
from lrkit.tasks.transcripts import NO_TARGET, read_transcripts
from lrkit.text.tokens import Tokenizer

DATA = "--train", "data/train", "--dev", "data/dev"


def edit(directory, change):
    write_data_dir(directory, [change(utterance) for utterance in read_data_dir(directory)])


def error_rate(model, *options):
    lrkit("decode", "--model", model, *options)
    return json.loads(lrkit("score", f"{model}/decode_test", "--json").out)["error_rate"]


@pytest.mark.parametrize("unit", ["char", "sentencepiece"])
def test_learns_on_other_tokens(work, unit):
    options = tiny_options(f"tokens={{unit: {unit}, size: 24}}", "train.epochs=7")
    lrkit("train", *options, *DATA, "--out", unit, "--init", "exp/lite/pretrain")
    assert error_rate(unit, "--lm", "lm.arpa") < 30


@pytest.mark.parametrize("change", ["model.ctc=false", "model.decoder=null"])
def test_either_half_of_the_hybrid_works_alone(work, change):
    lrkit(
        "train",
        *tiny_options(change, "train.epochs=6"),
        *DATA,
        "--out",
        "half",
        "--init",
        "exp/lite",
    )
    assert error_rate("half") < 30


def test_without_word_times_or_audio_those_targets_are_skipped(work):
    for split in "train", "dev":
        edit(work / "data" / split, lambda u: replace(u, words=(), audio=None))
    lrkit("extract", "data/train", "data/dev", *tiny_options(), "--jobs", 1)
    assert "pretraining is skipped" in lrkit("pretrain", *tiny_options(), *DATA, "--out", "p").err
    messages = lrkit("train", *tiny_options("train.epochs=1"), *DATA, "--out", "bare").err
    assert "word-state target is skipped" in messages and "audio target is skipped" in messages


def test_text_too_long_for_ctc_is_listed_not_trained_on(work):
    assert steps_needed(list("hello")) == 6
    first = read_data_dir(work / "data/train")[0].id
    edit(
        work / "data/train",
        lambda u: replace(u, text="la " * 200, words=()) if u.id == first else u,
    )
    outcome = lrkit("train", *tiny_options("train.epochs=1"), *DATA, "--out", "a")
    assert "using 59 of 60" in outcome.err
    assert (work / "a/unused").read_text().startswith(f"{first} CTC needs 399 frames")


def test_dev_must_be_held_out(work):
    same = "--train", "data/train", "--dev", "data/train"
    assert "held out" in lrkit("train", *tiny_options(), *same, "--out", "a", status=1).err


@pytest.mark.parametrize("max_frames", [600, 25])
def test_frame_labels_spell_the_target_even_when_cut_at_words(corpus, max_frames):
    config = tiny_config(f"train.max_frames={max_frames}", "augment.trim_margin=0.1")
    features = FeatureSet(corpus / "data/train", config.crop)
    transcripts = read_transcripts(features, config.text)
    words = Tokenizer.build(config.tokens, [t.text for t in transcripts])
    data, rng = (
        RecognitionData(features, transcripts, config, words, words),
        np.random.default_rng(0),
    )
    parts = config.model.word_states
    for examples in data.examples.draw(CurriculumStage.of(config, 1), rng):
        batch = data.load(examples, rng, config.augment)
        assert batch.lengths.max() <= 1.5 * max_frames
        assert len(batch.frames) == 2 * len(examples)
        for frames, length, targets in zip(batch.frames, batch.lengths, batch.targets, strict=True):
            states = batch.states[frames[:length]].numpy()
            begins = (np.diff(states, prepend=0) != 0) & (states > 0) & ((states - 1) % parts == 0)
            words_shown = (states[begins] - 1) // parts + 1
            assert words_shown.tolist() == targets[targets != NO_TARGET][:-1].tolist()


def test_members_start_from_one_model_and_learn_apart(work):
    options = tiny_options("model.members=2", "train.epochs=2")
    lrkit("train", *options, *DATA, "--out", "pair", "--init", "exp/lite")
    first, second = (
        load_file("pair/model.safetensors")[f"members.{n}.ctc_output.weight"] for n in "01"
    )
    assert 0.8 < np.corrcoef(first.ravel(), second.ravel())[0, 1] < 0.9999
    assert error_rate("pair") < 20
