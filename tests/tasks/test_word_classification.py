"""Word classification, and training on several directories."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import lrkit, tiny_config, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.data.tables import read_table
from lrkit.features.store import FeatureSet
from lrkit.models.word_classifier import INSIDE
from lrkit.tasks import estimate
from lrkit.tasks.curriculum import CurriculumStage, Examples
from lrkit.tasks.transcripts import read_transcripts
from lrkit.tasks.word_classification import boundary_marks, word_data
from lrkit.text.tokens import Tokenizer

DATA = "--train", "data/train", "--dev", "data/dev"


def drop_times(directory, keep=lambda number: False):
    numbered = enumerate(read_data_dir(directory))
    write_data_dir(directory, [u if keep(n) else replace(u, words=()) for n, u in numbered])


def test_a_classifier_ranks_words_with_and_without_their_boundaries(copied):
    schedule = "pretrain={epochs: 30, context: 1, boundaries: 0.7, batch_frames: 150}"
    options = tiny_options(schedule, "crop.mode=fixed")  # drawn faces mislead the tracker
    lrkit("prep", "lrw", copied("lrw"), "data")
    Path(read_data_dir(Path("data/test"))[0].video).write_text("damaged")
    lrkit("extract", "data/train", "data/dev", "data/test", *options, "--jobs", 1)
    lrkit("pretrain", *options, *DATA, "--out", "exp/a")
    for flag, name in (
        ("--no-boundaries", "decode_test"),
        ("--boundaries", "decode_test_boundaries"),
    ):
        lrkit("decode", "--model", "exp/a", flag)
        figures = json.loads(lrkit("score", "--json").out)
        said, ranked = (read_table(Path("exp/a", name, table)) for table in ("ref", "top5"))
        assert len(said) == 12 and [len(set(row.split())) for row in ranked.values()] == [5] * 11
        for top in 1, 5:
            right = sum(said[clip] in ranked[clip].split()[:top] for clip in ranked)
            assert figures[f"top{top}"] == pytest.approx(100 * right / 12)
        assert figures["top1"] == pytest.approx(100 - figures["error_rate"])
    assert figures["top1"] > 50 and "%ACC top-5" in lrkit("score").out
    assert "no search" in lrkit("decode", "--model", "exp/a", "--beam", 2, status=2).err


def test_boundaries_are_refused_where_they_could_change_nothing(work):
    for model, cause in ("exp/lite", "is not one"), ("exp/lite/pretrain", "never learned"):
        assert cause in lrkit("decode", "--model", model, "--boundaries", status=2).err


def test_the_boundary_marks_have_a_frame_to_spare_on_each_side():
    marks = boundary_marks((9.5, 19.5), np.arange(29))
    assert (marks == INSIDE).nonzero().ravel().tolist() == list(range(8, 21))


def test_without_dev_times_other_recordings_choose_the_epoch(work):
    drop_times(work / "data/dev")
    config = tiny_config()
    sets = (FeatureSet(work / "data" / split, config.crop) for split in ("train", "dev"))
    _, *parts = word_data(config, *sets)
    train, held = ({clip.transcript.utterance.id for clip in part.clips} for part in parts)
    assert (len(train), len(held)) == (57, 3) and not train & held


def test_sentences_that_cannot_be_cut_wait_for_the_curriculum(work):
    drop_times(work / "data/train", lambda number: number % 2)
    config = tiny_config("train.curriculum={share: 0.5, words: [2]}")
    transcripts = read_transcripts(FeatureSet(work / "data/train", config.crop), config.text)
    tokenizer = Tokenizer.build(config.tokens, [t.text for t in transcripts])
    examples, rng = Examples(transcripts, config, tokenizer), np.random.default_rng(0)
    first, last = (sum(examples.draw(CurriculumStage.of(config, n), rng), []) for n in (1, 16))  # noqa: RUF017
    assert max(len(example.words) for example in first) == 2 and len(last) == 60


def test_several_directories_train_as_their_union(work):
    options = tiny_options("train.epochs=1")
    for speaker in "t000", "t001":
        lrkit("data", "subset", "data/train", f"data/{speaker}", "--speaker", speaker)
    lrkit("train", *options, *DATA, "--out", "one")
    lrkit(
        "train", *options, "--train", "data/t000", "--train", "data/t001", *DATA[2:], "--out", "two"
    )
    assert len({Path(name, "model.safetensors").read_bytes() for name in ("one", "two")}) == 1
    twice = lrkit("train", *options, "--train", "data/t000", *DATA, "--out", "three", status=1)
    assert "both have t000" in twice.err


def test_the_estimate_counts_epochs_frames_and_frozen_phases(work, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "roughly" in lrkit("estimate", *tiny_options(), *DATA[:2]).out
    monkeypatch.setattr(estimate, "_costs", lambda *_: (estimate.Cost(10, 0), estimate.Cost(1, 0)))
    phases = "train.phases={a: {freeze: [frontend], stored_features: true}, b: {share: 3}}"
    frames = sum(map(int, read_table(work / "data/train/utt2num_frames").values()))
    found = estimate.estimate(tiny_config(phases), [work / "data/train"], pretrains=False)
    assert found.seconds == frames * (16 * 1 + 12 * 10)


def test_the_estimate_knows_of_activation_checkpointing(work, monkeypatch):
    monkeypatch.setattr(estimate, "STEPS", 2)
    changes = "model.encoder.layers=12", "pretrain.epochs=0"
    configs = (
        tiny_config(*changes, f"train.activation_checkpointing={on}") for on in (False, True)
    )
    plain, less = (estimate.estimate(config, [work / "data/train"]).memory for config in configs)
    assert 0 < less - estimate.PROCESS_BYTES < 0.8 * (plain - estimate.PROCESS_BYTES)
