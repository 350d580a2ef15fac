"""Mining real clips, with the default aligner and the smallest Whisper."""

import json
import shutil

import numpy as np
import pytest
from conftest import built_once
from faults import TRIES, differences_after_faults
from mine import clips_of, score
from programmes import FRAMES, Scene, sentence, write_programme
from support import assert_kaldi_would_accept, ffmpeg, lrkit, recipe, require, write_files

from lrkit.core.errors import LrkitError
from lrkit.data.directory import read_data_dir
from lrkit.data.tables import read_table
from lrkit.experiment.config import load_config
from lrkit.features.store import FeatureSet
from lrkit.media.audio import read_audio
from lrkit.mining.recognizers import load_tokenizer
from lrkit.mining.settings import ENGLISH_ALIGNER
from lrkit.sync.model import PRETRAINED


@pytest.fixture(scope="module")
def programmes(real_clips, finder):
    try:
        load_tokenizer(ENGLISH_ALIGNER)
    except LrkitError as error:
        require(False, f"needs the Hugging Face Hub: {error}")
    clips, others = clips_of(real_clips, held=False)
    a, b = clips[3::40], others[::5]
    return {
        "news": [
            Scene("alone", a[0], 9), Scene("beside_talking", b[0], 9, a[1]),
            Scene("voice_over", a[2], 9, b[4]), Scene("beside_silent", a[4], 9, b[1]),
            Scene("wrong_line", a[5], 9, said=sentence(a[11])), Scene("faceless", a[6], 9),
        ],
        "talk": [Scene("alone", clip, -12) for clip in (a[7], a[8], a[12], a[13])],
        "chat": [Scene("alone", clip) for clip in (a[9], a[10], a[14], a[15])],
    }  # fmt: skip


@pytest.fixture(scope="module")
def mined(programmes, tmp_path_factory):
    """A work directory with footage/ and data/. Tests leave it as it is."""

    def build(work):
        (footage := work / "my footage").mkdir(parents=True)
        for name, scenes in programmes.items():
            write_programme(footage / f"{name}.mp4", scenes)
        (footage / "broken.mp4").write_text("not a video")
        (footage / "broken.srt").write_text((footage / "chat.srt").read_text())
        (work / "test.list").write_text("talk\n")
        (work / "dev.list").write_text("Chat.mp4\n")
        lrkit("mine", *arguments(work))

    return built_once("mined", tmp_path_factory, build)


def arguments(work):
    lists = "--test-list", work / "test.list", "--dev-list", work / "dev.list"
    return work / "my footage", "--out", work / "data", *lists, "--jobs", 1


def test_programmes_give_their_good_sentences_and_no_others(mined, programmes):
    figures = score(mined / "data", programmes)
    assert figures.pop("error") <= 0.06
    kept, good = figures.pop("good sentences kept, with the right face")
    assert kept >= good - 3  # the aligner mishears two of these, and one is near the sync threshold
    assert {row: found for row, found in figures.items() if found[0] != found[1]} == {}
    summary = json.loads((mined / "data/mine.json").read_text())["summary"]
    counts = [summary[row]["count"] for row in ("kept", "audio_only", "voice_over", "disagreement")]
    assert (
        sum(counts) >= 14 and min(counts) >= 1 and counts[0] == len(read_data_dir(mined / "data"))
    )
    assert summary["in"]["hours"] * 3600 == pytest.approx(42)
    assert "not a media file" in (mined / "data/rejected").read_text()
    assert (mined / "data/contact_sheet.png").exists()
    assert (mined / "data/review.html").read_text().count("<img") == sum(counts)


def test_splits_are_by_video_and_kaldi_accepts_them(mined, programmes):
    for split, name in ("train", "news"), ("dev", "chat"), ("test", "talk"):
        assert_kaldi_would_accept(directory := mined / "data" / split)
        lrkit("data", "validate", directory)
        assert {s.partition(".")[0] for s in read_table(directory / "spk2utt")} == {name}
        subtitles = [scene.said or sentence(scene.clip) for scene in programmes[name]]
        assert (directory / "lm_text").read_text().splitlines() == subtitles
    assert_kaldi_would_accept(mined / "data/train/audio_only")


def test_extraction_gets_the_audio_in_step_and_refuses_a_track_for_other_times(
    mined, programmes, tmp_path
):
    data = shutil.copytree(mined / "data/test", tmp_path / "test")
    lrkit("extract", data, "--config", "syncnet", "--jobs", 1)
    features = FeatureSet(data, load_config("syncnet").crop, "video")
    utterance = features.utterances[-1]
    scene = round(utterance.segment.start / 3)
    loudness = np.std(features.audio_by_frame(utterance), 1)
    original = np.std(read_audio(programmes["talk"][scene].clip, FRAMES).reshape(FRAMES, -1), 1)
    start = np.correlate(np.pad(original, 10), loudness).argmax() - 10
    assert abs(scene * FRAMES + start - 25 * utterance.segment.start) <= 1
    segments = (data / "segments").read_text()
    (data / "segments").write_text(segments.replace(f" {utterance.segment.start} ", " 2.0 "))
    lrkit("extract", data, "--config", "syncnet", "--jobs", 1)
    assert "for other times" in next(data.glob("feats/*/rejected")).read_text()


def test_a_rerun_repeats_nothing_and_loses_nothing(mined, monkeypatch, tmp_path):
    for costly in "recognizers.load_network", "footage.track_everybody", "clips.score_faces":
        monkeypatch.setattr(f"lrkit.mining.{costly}", None)
    files = [path for path in (mined / "data").rglob("*") if path.suffix in (".wav", ".tracks")]
    before = [path.stat().st_mtime_ns for path in files]
    assert "is up to date" in lrkit("mine", *arguments(mined)).err
    assert before == [path.stat().st_mtime_ns for path in files]
    one = mined / "my footage/talk.mp4"
    assert "also holds" in lrkit("mine", one, "--out", mined / "data", status=1).err
    (tmp_path / "text").write_text("mine")
    assert "has other files" in lrkit("mine", one, "--out", tmp_path, status=1).err
    assert "--aligner" in lrkit("mine", one, "--out", tmp_path, "--language", "de", status=2).err


def test_corrections_to_the_tables_are_not_lost(mined, tmp_path):
    footage, out = shutil.copytree(mined / "my footage", tmp_path / "moved"), tmp_path / "data"
    shutil.copytree(mined / "data", out)
    lrkit("mine", footage, "--out", out, "--jobs", 1)
    (text := out / "text").write_text(corrected := text.read_text().replace("\n", " too\n", 1))
    assert "up to date" in lrkit("mine", footage, "--out", out, "--jobs", 1).err
    shorter = "mine", footage, "--out", out, "--jobs", 1, "--max-seconds", 2
    named = {path: path.read_bytes() for path in out.glob("tracks/*")}
    assert "text was edited" in lrkit(*shorter, status=1).err and text.read_text() == corrected
    assert all(path.read_bytes() == content for path, content in named.items())
    lrkit(*shorter, "--overwrite")
    assert next(out.glob(".backup/*/text")).read_text() == corrected
    assert max(u.segment.end - u.segment.start for u in read_data_dir(out)) <= 2.001
    assert len(list(out.glob("tracks/*"))) == 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_mining_survives_faults(mined, tmp_path, monkeypatch):
    video = ffmpeg("-i", mined / "my footage/chat.mp4", "-t", "3", "-c", "copy", tmp_path / "a.mp4")
    options = "--subtitles", mined / "my footage/chat.srt", "--jobs", 1
    monkeypatch.chdir(write_files(tmp_path / "work"))
    assert not differences_after_faults(["mine", video, "--out", "out", *options], TRIES)


def test_without_subtitles_the_text_is_whispers_and_says_so(mined, programmes, tmp_path):
    video = shutil.copy(mined / "my footage/chat.mp4", tmp_path)
    options = "--transcriber", "openai/whisper-tiny", "--sync-model", PRETRAINED
    lrkit("mine", video, "--out", tmp_path / "out", *options)
    kept, said = read_data_dir(tmp_path / "out"), [sentence(s.clip) for s in programmes["chat"]]
    assert {utterance.subset for utterance in kept} == {"model-labelled"}
    words = " ".join(utterance.text for utterance in kept).split()
    assert sum(word in " ".join(said).split() for word in words) >= 0.6 * len(words)


def test_the_recipe_goes_from_footage_to_a_score(mined, tmp_path):
    footage = mined / "my footage"
    shutil.copytree(mined / "data", tmp_path / "work/data")  # which spares it the aligner
    options = "--footage", footage, "--modality", "av", "--jobs", 1
    options += "--test-list", mined / "test.list", "--dev-list", mined / "dev.list"
    tiny = "pretrain.epochs=0", "train.epochs=1", "lm.epochs=1", "model.members=1"
    sets = [part for change in tiny for part in ("--set", change)]
    output = recipe("custom", tmp_path / "work", *options, "--size", "small", *sets)
    assert "%WER" in output and "train/audio_only" in output
    subtitled = len((tmp_path / "work/data/train/lm_text").read_text().splitlines())
    assert f"from {subtitled} sentences" in output
