import csv
import json
import shutil

import av
import numpy as np
import pytest
from support import ffmpeg, lrkit

from lrkit import load_model, read_data_dir, write_data_dir
from lrkit.data.directory import FACE_POSITION, Utterance
from lrkit.features.store import FeatureSet
from lrkit.media.audio import read_audio
from lrkit.media.crop import CropSettings
from lrkit.media.landmark_file import landmark_path
from lrkit.media.video import Video

SAID = "bin blue at f three soon"


@pytest.fixture
def clip(real_clips, finder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return real_clips / "grid/s1/bbaf3s.mp4"


@pytest.fixture
def model(real_clips, tmp_path):
    return shutil.copytree(real_clips / "released/lite-0.4.0", tmp_path / "model")


def covered(clip, frames, name):
    graph = f"drawbox=80:60:170:200:c=blue:t=fill:enable='{frames}'"
    return ffmpeg("-i", clip, "-vf", graph, "-preset", "ultrafast", "-c:a", "copy", name)


def rows(path):
    with path.open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


def test_crop_writes_the_mouth_its_audio_and_its_place(clip, real_clips, tmp_path):
    lost, none = covered(clip, "gt(n,29)", "lost.mkv"), covered(clip, "1", "none.mp4")
    run = lrkit("crop", clip, lost, none, "--out", "out", "--jobs", 1, status=1)
    assert "none.mp4: no face found" in run.err and not list(tmp_path.glob("out/none*"))
    video = Video(tmp_path / "out/bbaf3s.mp4")
    assert video.size == (96, 96) and len(list(video)) == 75
    assert np.corrcoef(read_audio(video.path, 75), read_audio(clip, 75))[0, 1] > 0.95
    table = rows(tmp_path / "out/bbaf3s.tsv")
    assert list(table[0]) == ["frame", "face", "mouth_x", "mouth_y", "eye_distance", "seen"]
    assert [(row["frame"], row["face"], row["seen"]) for row in table] == [
        (str(frame), "1", "1") for frame in range(75)
    ]
    (listed,) = (row for row in rows(real_clips / "mouths.tsv") if "bbaf3s" in row["clip"])
    for column in "mouth_x", "mouth_y", "eye_distance":
        assert np.median([float(row[column]) for row in table]) == pytest.approx(
            float(listed[column]), abs=3
        )
    assert [row["seen"] for row in rows(tmp_path / "out/lost.tsv")] == ["1"] * 30 + ["0"] * 45


def test_crop_keeps_audio_that_is_shorter_than_the_video(clip, tmp_path):
    ffmpeg("-i", clip, "-af", "atrim=0:2", "-c:v", "copy", "short.mp4")
    lrkit("crop", "short.mp4", "--out", "out")
    audio = read_audio(tmp_path / "out/short.mp4", 75)
    assert np.corrcoef(audio[:32_000], read_audio(clip, 75)[:32_000])[0, 1] > 0.95


def test_crop_replaces_neither_a_source_nor_an_edited_table(clip, tmp_path):
    shutil.copy(clip, "a.mp4")
    assert (
        "replaced by its crop" in lrkit("crop", "a.mp4", "--out", ".", "--overwrite", status=2).err
    )
    odd = "--config", "lipnet", "--set", "crop.width=51"
    lrkit("crop", "a.mp4", "--out", "out")
    lrkit("crop", "a.mp4", "--out", "out", *odd)
    with av.open("out/a.mp4") as container:
        assert next(container.decode(video=0)).to_ndarray(format="rgb24").shape == (50, 51, 3)
    (tmp_path / "out/a.tsv").write_text("mine")
    assert "a.tsv exists" in lrkit("crop", "a.mp4", "--out", "out", status=2).err
    assert (tmp_path / "out/a.tsv").read_text() == "mine"


def test_a_video_of_the_mouth_alone_is_read_with_cropped(clip, model):
    lrkit("crop", clip, "--out", "usual")
    lrkit("crop", clip, "--out", "own", "--model", model)
    assert "--cropped" in lrkit("transcribe", "usual/bbaf3s.mp4", "--model", model, status=1).err
    for path in "usual/bbaf3s.mp4", "own/bbaf3s.mp4":
        assert lrkit("transcribe", path, "--model", model, "--cropped").out == f"{SAID}\n"
    common = "usual/bbaf3s.mp4", "--model", model, "--cropped"
    assert len(lrkit("align", *common, "--text", SAID).out.splitlines()) == 6
    search = "--keyword", "blue", "--keyword", "green", "--threshold", 0.5, "--json"
    assert [hit["keyword"] for hit in json.loads(lrkit("kws", "search", *common, *search).out)] == [
        "blue"
    ]


def test_a_mouth_crop_is_no_face_but_a_small_face_is(clip, real_clips, tmp_path):
    lrkit("crop", *(real_clips / "faces").glob("[ps]w*"), "--out", "mouths", "--jobs", 1)
    ffmpeg("-i", clip, "-vf", "crop=150:150:82:110,scale=96:96", "-t", "1", "small.mp4")
    videos = *tmp_path.glob("mouths/*.mp4"), "small.mp4"
    run = lrkit("crop", *videos, "--out", "again", "--jobs", 1, status=1)
    assert run.err.count("no face found") == 2
    assert [row["seen"] for row in rows(tmp_path / "again/small.tsv")] == ["1"] * 25


@pytest.mark.parametrize("framing", ["null", "pad=1280:720:460:200:gray"], ids=["cut", "inset"])
def test_a_change_of_person_ends_an_utterance(clip, real_clips, model, framing):
    graph = "[0]trim=end_frame=60[a];[1]trim=start_frame=15,setpts=PTS-STARTPTS,setsar=1[b];"
    graph += f"[a][b]concat,{framing}"
    both = "-i", clip, "-i", real_clips / "faces/lbax4n.mpg"
    path = ffmpeg(
        *both, "-filter_complex", graph, "-an", "-crf", "15", "-preset", "ultrafast", "two.mp4"
    )
    first, *others = load_model(model).transcribe(path).utterances
    assert (first.text, first.face, first.track) == (SAID, 1, 1) and first.end <= 2.4
    assert all(other.track == 2 and other.start >= 2.4 for other in others)


def test_a_video_without_words_gets_an_empty_subtitle_file(clip, model, tmp_path):
    ffmpeg("-i", clip, "-vf", "trim=end_frame=1,loop=30:1,setpts=N/25/TB", "-an", "still.mp4")
    lrkit("transcribe", "still.mp4", "--model", model, "--out", "still.srt")
    assert (tmp_path / "still.srt").read_text() == ""


def test_a_face_centred_corpus_loses_no_clip(clip, tmp_path):
    videos = {
        "a": clip,
        "lost": covered(clip, "gt(n,9)", "l.mp4"),
        "none": covered(clip, "1", "n.mp4"),
    }
    write_data_dir("data", [Utterance(key, key, video=str(path)) for key, path in videos.items()])
    position = {"frame": [720, 576], "mouth": [100, 100], "eye_distance": 90, "fixed": False}
    (tmp_path / "data" / FACE_POSITION).write_text(json.dumps(position))
    assert "kept 3" in lrkit("extract", "data", "--config", "lite", "--jobs", 1).err
    (features,) = (path.parent for path in tmp_path.glob("data/feats/*/no_face"))
    assert (features / "no_face").read_text() == "none 75\n"
    assert (features / "bridged_frames").read_text().split() == ["lost", "65", "none", "75"]
    assert json.loads((features / "settings.json").read_text())["crop"]["mode"] == "track"
    fixed = lrkit(
        "extract",
        "data",
        "--config",
        "lite",
        "--set",
        "crop.mode=fixed",
        "--jobs",
        1,
        "--min-kept",
        0,
    )
    assert "(fixed, lossless)" in fixed.err


def test_a_model_of_audio_tracks_no_face_and_keeps_its_data(clip, tmp_path, monkeypatch):
    write_data_dir("data", [Utterance("a", "a", video=str(clip), audio=str(clip))])
    system = "extract", "data", "--config", "tm_ctc", "--jobs", 1
    crop = CropSettings(width=112, height=112, span=2)
    with monkeypatch.context() as patch:
        patch.setattr("lrkit.features.extract_job.track_face", pytest.fail)
        lrkit(*system, "--set", "model.modality=audio")
    heard = FeatureSet(tmp_path / "data", crop, "audio").fingerprint
    lrkit(*system)
    assert FeatureSet(tmp_path / "data", crop, "audio").fingerprint == heard
    assert len(FeatureSet(tmp_path / "data", crop).video(read_data_dir("data")[0])) == 75


def test_stored_dlib_tracks_are_kept_and_still_give_crops(real_clips, clip, tmp_path, dlib_finder):
    write_data_dir("data", [Utterance("a", "a", video=str(clip))])
    lrkit("extract", "data", "--config", "lite", "--landmark-model", "dlib")
    assert "up to date" in lrkit("extract", "data", "--config", "lite").err
    (tracks,) = tmp_path.glob("data/feats/tracks/*.shard")
    lrkit("extract", "data", "--config", "lipnet")
    assert list(tmp_path.glob("data/feats/tracks/*.shard")) == [tracks]
    lrkit("extract", "data", "--config", "lite", "--landmark-model", landmark_path())
    assert not tracks.exists()
