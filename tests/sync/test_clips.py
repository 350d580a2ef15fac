"""The shipped network on GRID talkers that it did not learn from."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from programmes import FRAMES, WIDTH, Scene, on_the_right, write_programme
from support import ffmpeg, lrkit, write_files

from lrkit.experiment.config import load_config
from lrkit.features.shards import read_records
from lrkit.media.audio import read_audio
from lrkit.media.stream import stream_mouths
from lrkit.media.tracking import track_everybody
from lrkit.media.video import Video
from lrkit.sync.detection import SpeakerScorer, detect_speakers, score_faces
from lrkit.sync.model import pretrained_model
from lrkit.sync.offset import loud_stretches


@pytest.fixture(scope="module")
def faces(real_clips, finder):
    return sorted(real_clips.glob("faces/*.mpg"))


def sync(*arguments, status=0):
    lines = lrkit("sync", *arguments, "--json", status=status).out.splitlines()
    return [json.loads(line) for line in lines]


def video_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def test_offsets_are_found_and_undone_without_touching_the_video(faces, tmp_path):
    late, early, out = tmp_path / "late.mp4", tmp_path / "early.mkv", tmp_path / "in step"
    ffmpeg("-i", faces[0], "-af", "adelay=600:all=1", "-preset", "ultrafast", late)
    ffmpeg("-i", faces[1], "-af", "atrim=0.4,asetpts=PTS-STARTPTS", "-preset", "ultrafast", early)
    found = sync(late, tmp_path / "missing.mp4", early, "--out", out, status=1)
    assert [row["video"] for row in found] == [str(late), str(early)]
    assert [row["offset"] for row in found] == pytest.approx([0.6, -0.4], abs=0.045)
    for shifted, original in (late, faces[0]), (early, faces[1]):
        copy = out / shifted.name
        assert video_packets(copy) == video_packets(shifted)
        a, b = (read_audio(path, FRAMES).reshape(FRAMES, -1).std(1) for path in (copy, original))
        assert abs(np.correlate(np.pad(a, 20), b).argmax() - 20) <= 1
    assert "replaced by its copy" in lrkit("sync", late, "--out", tmp_path, status=2).err
    (out / late.name).write_text("edited")
    assert "--overwrite" in lrkit("sync", late, "--out", out, status=2).err
    assert ".mkv" in lrkit("sync", late, "--out", tmp_path / "a.webm", status=1).err
    assert not (tmp_path / "a.webm").exists()


def test_an_offset_that_changes_is_undone_in_each_stretch(faces, tmp_path):
    scenes = [Scene("alone", clip, offset) for clip, offset in zip(faces, [8, 8, -6, -6])]  # noqa: B905
    write_programme(video := tmp_path / "a.mp4", scenes)
    (before,), (after,) = sync(video, "--out", tmp_path / "b.mp4"), sync(tmp_path / "b.mp4")
    assert [s["offset"] for s in before["stretches"]] == pytest.approx([0.32, -0.24], abs=0.045)
    assert [s["offset"] for s in after["stretches"]] == pytest.approx([0], abs=0.045)


def test_faces_speak_their_own_audio_and_mostly_not_anothers(faces, finder):
    tracks = [track_everybody(Video(face), finder, 1)[1] for face in faces]

    def speaks(track, audio):
        sentences = list(loud_stretches(audio))
        candidates = score_faces(pretrained_model(), None, track, audio, sentences)
        return any(found.speaks for found in detect_speakers(sentences, candidates))

    audios = [read_audio(face, FRAMES).reshape(FRAMES, -1) for face in faces]
    accepted = np.array([[speaks(track, audio) for audio in audios] for track in tracks])
    assert accepted.diagonal().all()
    # All GRID sentences have much the same rhythm, so dubbing fits better than it usually does.
    assert accepted.sum() - len(faces) <= 6


def test_a_guess_is_no_result(faces, tmp_path):
    video = tmp_path / "a.mp4"
    ffmpeg("-i", faces[0], "-af", "areverse", "-preset", "ultrafast", video)
    (found,) = sync(video, "--out", tmp_path / "b.mp4", status=1)
    assert found["offset"] is None and found["confidence"] < 0.5 and not found["stretches"]
    assert not (tmp_path / "b.mp4").exists() and "unknown" in lrkit("sync", video).out
    ffmpeg("-i", faces[0], "-af", "volume=0", "-preset", "ultrafast", video)
    assert "silent" in lrkit("sync", video, status=1).err


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_talking_faces_the_one_that_is_heard_is_cropped(faces, tmp_path, order):
    heard, other = faces[2:4][::order]
    write_programme(
        video := tmp_path / "a.mp4", [scene := Scene("beside_talking", heard, 4, other)]
    )
    lrkit("crop", video, "--out", tmp_path / "crops")
    across = np.loadtxt(tmp_path / "crops/a.tsv", skiprows=1)[:, 2]
    assert set(across > WIDTH) == {on_the_right(scene)}
    entry = f"a {video}\n"
    data = write_files(
        tmp_path / "data", video_scp=entry, wav_scp=entry, utt2spk="a a\n", spk2utt="a a\n"
    )
    lrkit("extract", data, "--config", "lite", "--jobs", 1)
    ((_, track),) = read_records(data / "feats/tracks")
    assert (track.array(1).real.mean() > WIDTH) == on_the_right(scene)


def test_under_a_voice_over_the_face_whose_lips_move_is_followed(faces, finder, tmp_path):
    write_programme(
        both := tmp_path / "a.mp4", [scene := Scene("beside_silent", faces[0], 0, faces[1])]
    )
    video = ffmpeg(
        "-i", both, "-i", faces[4], "-map", "0:v", "-map", "1:a", "-c:v", "copy", tmp_path / "b.mp4"
    )
    crop = load_config("lite").crop.replace(mode="track")
    mouths = stream_mouths(Video(video), crop, lambda: finder, make_scorer=SpeakerScorer)
    assert {mouth.centre.real > WIDTH for mouth in mouths} == {on_the_right(scene)}


def test_a_lone_face_costs_no_audio(faces, finder):
    def unused(audio):
        return lambda tracks, start: pytest.fail("a lone face was scored")

    crop = load_config("lite").crop.replace(mode="track")
    assert len(list(stream_mouths(Video(faces[0]), crop, lambda: finder, make_scorer=unused))) == 75


def test_a_model_on_pixels_runs_on_a_video(faces):
    (found,) = sync(faces[0], "--model", Path(__file__).with_name("format1"))
    assert found["offset"] is None  # its weights are random
