"""Calibration on synthetic posteriors, and unsure utterances with the released GRID model."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ffmpeg, lrkit, require

import lrkit as package
from lrkit.decoding.confidence import MIN_CONFIDENCE, Calibration, Example, calibrated
from lrkit.transcribe.writers import LIVE_WRITERS, WRITERS

MODEL = "--model", "exp/lite"
SAID = "bin green in g nine again"


def spoken(posteriors):
    return [package.SpokenWord("a", 0, 1, float(posterior)) for posterior in posteriors]


def examples(rng, count, low, high, accuracy):
    posteriors = rng.uniform(low, high, (count, 6))
    return [Example(spoken(row), 6, rng.random(6) < accuracy(row)) for row in posteriors]


def test_calibration_finds_the_true_chances_of_an_overconfident_model():
    def truth(posteriors):
        return 1 / (1 + np.exp(1) * (1 / posteriors - 1) ** 0.7)

    fitted = Calibration.fit(examples(np.random.default_rng(0), 900, 0.05, 0.99, truth), [], "")
    trial = np.array([0.1, 0.5, 0.7, 0.95])
    words, confidence = calibrated(spoken(trial), 4, fitted)
    assert [word.confidence for word in words] == pytest.approx(truth(trial), abs=0.03)
    assert confidence == pytest.approx(truth(trial).mean(), abs=0.03) and fitted.dev_error < 3


def test_unreadable_clips_teach_what_a_dev_set_with_few_errors_cannot():
    rng = np.random.default_rng(0)
    dev = examples(rng, 37, 0.3, 0.95, lambda _: 0.95)
    changed = examples(rng, 74, 0.01, 0.25, lambda _: 0.1)
    alone, both = (Calibration.fit(dev, extra, "") for extra in ([], changed))
    guess = spoken([0.13] * 6)
    assert calibrated(guess, 6, alone)[1] > 0.3
    assert calibrated(guess, 6, both)[1] == pytest.approx(0.1, abs=0.05)


def test_a_decoder_that_is_always_sure_of_itself_is_not_silenced():
    rng = np.random.default_rng(0)
    dev = examples(rng, 100, 0.6, 0.99, lambda _: 0.75)
    fitted = Calibration.fit(dev, examples(rng, 200, 0.6, 0.99, lambda _: 0), "")
    assert min(calibrated(e.words, 6, fitted)[1] for e in dev) > MIN_CONFIDENCE


@pytest.mark.parametrize("tokens_a_word", [1, 2, 6])
@pytest.mark.parametrize("length", [6, 40])
def test_the_default_depends_on_neither_the_units_nor_a_sentences_length(tokens_a_word, length):
    for posterior, sure in (0.5, True), (0.25, True), (0.15, False):
        words = spoken([posterior**tokens_a_word] * length)
        kept, confidence = calibrated(words, length * tokens_a_word, None)
        assert kept == words and (confidence > MIN_CONFIDENCE) == sure


def test_no_calibration_makes_a_wild_guess_sure():
    hopeful = Calibration(weights=(0, 0, 5), dev_error=0, tuned_on="")
    assert calibrated(spoken([0.16] * 6), 6, hopeful)[1] == pytest.approx(0.4)


def test_one_token_needs_more_than_a_sentence_does():
    assert (
        calibrated(spoken([0.3]), 1, None)[1]
        < MIN_CONFIDENCE
        < calibrated(spoken([0.5]), 1, None)[1]
    )


def test_tuning_stores_a_calibration_that_decode_and_transcribe_share(work):
    first, times = package.read_data_dir("data/test")[0], Path("exp/lite/decode_test/ctm")

    def confidences():
        lrkit("decode", *MODEL)
        rows = map(str.split, times.read_text().splitlines())
        return [float(row[5]) for row in rows if row[0] == first.id]

    raw = confidences()
    report = re.search(r"\(ECE\).* ([\d.]+)%, and ([\d.]+)% without", lrkit("tune", *MODEL).err)
    assert float(report[1]) < float(report[2])
    assert "ECE" not in lrkit("tune", *MODEL).err
    tuned = confidences()
    moved = package.load_model(shutil.move("exp/lite", "moved"))
    words = moved.transcribe(first.video).words
    assert [word.confidence for word in words] == pytest.approx(tuned, abs=0.01) and tuned != raw


@pytest.fixture(scope="module")
def mixed(real_clips, finder, tmp_path_factory):
    """A dev clip and then the same backwards, with a model that has no calibration."""
    require((real_clips / "released").is_dir(), "needs files of 0.4.0; see docs/development.md")
    folder = tmp_path_factory.mktemp("mixed")
    graph = "tpad=stop=20:stop_mode=clone,split[a][b];[b]reverse[c];[a][c]concat"
    clip = real_clips / "grid/s1/bgig9a.mp4"
    video = ffmpeg("-i", clip, "-lavfi", graph, "-an", "-preset", "ultrafast", folder / "v.mp4")
    return video, shutil.copytree(real_clips / "released/lite-0.4.0", folder / "model")


def test_a_guess_is_marked_in_json_and_python_and_is_in_no_other_output(mixed):
    video, model = mixed
    result = package.load_model(model).transcribe(video)
    right, guess = result.utterances
    assert result.text == " ".join(word.word for word in result.words) == right.text == SAID
    assert guess.unsure and len(guess.words) == 6 and not right.unsure
    written = {form: "".join(write("v", result.stretches)) for form, write in WRITERS.items()}
    assert written["srt"].count("-->") == written["vtt"].count("-->") == 1
    assert [line.split()[4] for line in written["ctm"].splitlines()] == SAID.split()
    whole = json.loads(written["json"])
    live = list(map(json.loads, LIVE_WRITERS["json"]("v", result.stretches)))
    assert whole["text"] == SAID and whole["utterances"] == live
    assert [(u["text"], u["unsure"]) for u in live] == [(SAID, False), (guess.text, True)]

    command = "transcribe", video, "--model", model
    outcome = lrkit(*command)
    assert outcome.out == f"{SAID}\n" == "".join(LIVE_WRITERS["txt"]("v", result.stretches))
    assert outcome.err.count("left out 1 of 2 utterances") == 1 and "adapt" in outcome.err
    assert lrkit(*command, "--min-confidence", 0)[1:] == (f"{SAID} {guess.text}\n", "")
    assert "from 0 to 1" in lrkit(*command, "--min-confidence", 45, status=2).err


@pytest.mark.parametrize("method", ["ctc", "nbest"])
def test_no_keyword_is_found_in_a_guess_even_from_an_index(mixed, method, tmp_path):
    video, model = mixed
    words = (model / "tokens.txt").read_text().split()[2:]

    def find(least):
        options = {"method": method, "threshold": 0.1, "index": tmp_path, "min_confidence": least}
        return package.KeywordSearch(model, words, **options).find(video)

    hits, everything = find(None), find(0)
    assert hits == find(None) == [hit for hit in everything if hit.time < 3] != everything
    assert {hit.keyword for hit in hits} >= set(SAID.split())


def test_a_text_that_is_not_said_is_not_aligned(work):
    clip = package.read_data_dir("data/test")[0]
    words = Path("exp/lite/tokens.txt").read_text().split()[2:]
    other = next(word for word in words if word not in clip.text.split())
    command = "align", clip.video, *MODEL, "--text"
    assert "does not" not in lrkit(*command, clip.text).err
    for text in f"{other} " * len(clip.words), "good morning":
        refusal = lrkit(*command, text, status=1)
        assert not refusal.out and "does not fit the video" in refusal.err
        assert len(lrkit(*command, text, "--min-confidence", 0).out.splitlines()) == len(
            text.split()
        )
    texts = Path("data/test/text")
    texts.write_text(texts.read_text().replace(clip.text, f"{other} " * len(clip.words), 1))
    lrkit("align", *MODEL, "--out", "times")
    assert Path("times.rejected").read_text().startswith(f"{clip.id} the text does not fit")
    assert clip.id not in Path("times").read_text()
