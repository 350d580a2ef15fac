import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ffmpeg

from lrkit.core.errors import MediaError
from lrkit.media import stream
from lrkit.media.audio import read_audio, stream_audio
from lrkit.media.container import Live
from lrkit.media.crop import CropSettings, crop_mouth
from lrkit.media.encode import write_video
from lrkit.media.faces import MOUTH
from lrkit.media.shots import in_shots
from lrkit.media.stream import stream_mouths
from lrkit.media.tracker import track_faces
from lrkit.media.tracking import track_everybody, track_face
from lrkit.media.video import Video

CROP = CropSettings(mode="track", width=40, height=40, span=1.25)
QUICK = "-crf", "15", "-preset", "ultrafast"


@pytest.fixture
def clips(real_clips):
    return [real_clips / f"grid/s1/{name}.mp4" for name in ("bbaf3s", "bgit4n", "srah5s")]


def edited(clips, graph, path):
    inputs = (word for clip in clips for word in ("-i", clip))
    return ffmpeg(*inputs, "-filter_complex", graph, "-an", *QUICK, path)


def streamed(source, finder, settings=CROP, face=None):
    return list(stream_mouths(Video(source, max_seconds=math.inf), settings, lambda: finder, face))


def stored(path, finder, settings=CROP):
    video = Video(path)
    return crop_mouth(video, settings, track_face(video, finder)).crops


def likeness(mouths, crops):
    return np.corrcoef(np.ravel([mouth.crop for mouth in mouths]), np.ravel(crops))[0, 1]


@pytest.mark.parametrize("held_bytes", [stream.HELD_BYTES, 0])
def test_a_clip_with_a_grey_opening_gives_the_crops_that_are_stored(
    real_clips, finder, monkeypatch, held_bytes
):
    monkeypatch.setattr(stream, "HELD_BYTES", held_bytes)
    path, settings = real_clips / "grid/s1/lrarzn.mpg", CROP.replace(colour=True)
    mouths = streamed(path, finder, settings)
    np.testing.assert_array_equal([mouth.crop for mouth in mouths], stored(path, finder, settings))
    assert [mouth.bridged for mouth in mouths] == [True] * 12 + [False] * 63


def test_clips_joined_by_jump_cuts_are_cropped_as_they_are_alone(clips, finder, tmp_path):
    path = edited(clips, "concat=3", tmp_path / "v.mp4")
    mouths = streamed(path, finder)
    assert [frame for frame, mouth in enumerate(mouths) if mouth.cut] == [75, 150]
    assert likeness(mouths, stored(path, finder)) > 0.999
    for start, clip in zip((0, 75, 150), clips, strict=True):
        assert likeness(mouths[start : start + 75], stored(clip, finder)) > 0.95


def test_the_crop_goes_to_whoever_speaks_unless_a_face_is_chosen(clips, finder, tmp_path, caplog):
    graph = "[0]tpad=stop=75:stop_mode=clone[a];[1]tpad=start=75:start_mode=clone[b];[a][b]hstack"
    path = edited(clips[:2], graph, tmp_path / "v.mp4")
    mouths = streamed(path, finder)
    assert {(mouth.face, mouth.centre.real > 360) for mouth in mouths[:60]} == {(1, False)}
    assert {(mouth.face, mouth.centre.real > 360) for mouth in mouths[90:]} == {(2, True)}
    assert sum(mouth.cut for mouth in mouths) == 1 and caplog.text.count("several faces") == 1
    assert all(mouth.centre.real > 360 for mouth in streamed(path, finder, face=2))


def test_there_are_no_crops_during_a_cutaway_and_the_face_is_found_again(clips, finder, tmp_path):
    graph = "smptebars=s=360x288:d=2,setsar=1[bars];[1]hflip[b];[0][bars][b]concat=3"
    mouths = streamed(edited(clips[:2], graph, tmp_path / "v.mp4"), finder)
    assert [frame for frame, mouth in enumerate(mouths) if mouth.crop is None] == [*range(75, 125)]
    assert likeness(mouths[125:], stored(clips[1], finder)[:, :, ::-1]) > 0.9


def test_no_face_is_refused_by_name(finder, tmp_path):
    write_video(tmp_path / "wall.mp4", np.full((10, 32, 32, 3), 90, np.uint8))
    with pytest.raises(MediaError, match=r"wall\.mp4: no face found"):
        streamed(tmp_path / "wall.mp4", finder)


def test_a_long_file_that_is_cut_off_gives_what_it_has_and_then_fails(tmp_path):
    path = ffmpeg("-f", "lavfi", "-i", "testsrc2=s=32x32:d=20", *QUICK, tmp_path / "v.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    mouths = []
    with pytest.raises(MediaError, match="cut off"):
        mouths.extend(stream_mouths(Video(path), CROP.replace(mode="cropped"), pytest.fail))
    assert 200 < len(mouths) < 300


@pytest.mark.parametrize("name", ["v.ts", "v.m2ts", "v.mpg"])
def test_an_mpeg_stream_that_breaks_off_is_warned_of(tmp_path, caplog, name):
    path = ffmpeg("-f", "lavfi", "-i", "testsrc2=s=32x32:d=2", tmp_path / name)
    streamed(path, None, CROP.replace(mode="cropped"))
    assert not caplog.text
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 - 100 | 1])
    streamed(path, None, CROP.replace(mode="cropped"))
    assert f"{name}: it ends in the middle of a packet" in caplog.text


def test_a_pipe_gives_crops_and_audio_before_it_is_closed(clips, finder, tmp_path):
    path = ffmpeg("-i", clips[0], *QUICK, "-c:a", "pcm_s16le", tmp_path / "v.nut")
    os.mkfifo(tmp_path / "pipe")
    video = Video(Live(str(tmp_path / "pipe")))
    audio = stream_audio(video)
    frames = zip(stream_mouths(video, CROP, lambda: finder), audio, strict=False)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(lambda: [next(frames) for _ in range(50)])
        with (tmp_path / "pipe").open("wb") as pipe:
            pipe.write(path.read_bytes())
            pipe.flush()
            early.result(timeout=120)
    mouths, samples = zip(*early.result(), *frames, strict=True)
    assert likeness(mouths, stored(path, finder)) > 0.95
    np.testing.assert_array_equal(np.ravel(samples), read_audio(path, 75, origin=video.origin))


def cuts_in(images, tmp_path):
    write_video(tmp_path / "v.mp4", np.array(images)[..., None].repeat(3, -1))
    return [n for n, shown in enumerate(in_shots(Video(tmp_path / "v.mp4"))) if shown.opens_shot]


def test_a_cut_is_found_and_a_pan_or_a_flash_is_none(tmp_path):
    scenes = np.random.default_rng(0).integers(0, 200, (2, 12, 24), np.uint8)
    first, second = (scene.repeat(8, 0).repeat(8, 1) for scene in scenes)
    images = [first[:, 2 * n : 2 * n + 128] for n in range(20)]
    images += [second[:, :128] + np.uint8(50 * (n == 10)) for n in range(20)]
    assert cuts_in(images, tmp_path) == [0, 20]


def test_a_sudden_jolt_of_a_face_centred_clip_is_no_cut(clips, tmp_path):
    greys = [frame.pixels() for frame in Video(clips[0], 0, 1.2)]
    images = [
        grey[90 + 6 * (n > 20) :, 80 + 8 * (n > 9) :][:160, :160] for n, grey in enumerate(greys)
    ]
    assert cuts_in(images, tmp_path) == [0]


def test_another_person_after_a_cut_is_another_track(clips, real_clips, finder, tmp_path):
    joined = [clips[0], clips[0], real_clips / "faces/lbax4n.mpg"]
    views = "null", "crop=270:216:30:50,scale=360:288", "null"
    graph = "".join(f"[{n}]trim=end_frame=30,{v},setsar=1[v{n}];" for n, v in enumerate(views))
    mouths = streamed(edited(joined, f"{graph}[v0][v1][v2]concat=3", tmp_path / "v.mp4"), finder)
    assert [frame for frame, mouth in enumerate(mouths) if mouth.cut] == [30, 60]
    assert [(mouth.face, mouth.track) for mouth in mouths] == [(1, 1)] * 60 + [(1, 2)] * 30


def test_two_faces_in_a_shot_never_share_a_number(clips, real_clips, finder, tmp_path):
    """The left face goes for good, and somebody else then takes its place."""
    graph = (
        "[0]split[a][c];[a]drawbox=c=blue:t=fill:enable='gt(n,9)',pad=1080:720[room];"
        "[room][c]overlay=720[two];[1]setsar=1[new];[two][new]overlay=enable='gt(n,44)'"
    )
    path = edited([clips[0], real_clips / "faces/lbax4n.mpg"], graph, tmp_path / "v.mp4")
    frames = [tracked for _, tracked in track_faces(Video(path), finder)]
    assert sum(frame.opens_shot for frame in frames) == 1
    assert [face.number for face in frames[0].faces] == [1, 2]
    assert [face.number for face in frames[-1].faces] == [2, 3]


def test_everybody_gets_a_track_with_lip_landmarks_on_every_frame(clips, finder, tmp_path):
    path = edited(clips[:2], "hstack,trim=end_frame=20", tmp_path / "v.mp4")
    ends, (left, right) = track_everybody(Video(path), finder, fit_every=1)
    assert ends == [20] and left.fitted.tolist() == right.fitted.tolist() == [*range(20)]
    assert left.landmarks[:, MOUTH].real.max() < 360 < right.landmarks[:, MOUTH].real.min()


@pytest.mark.parametrize(("second", "track"), [("faces/lbax4n.mpg", 2), ("grid/s1/bbaf3s.mp4", 1)])
def test_a_fade_through_black_ends_a_track_if_the_person_changes(
    clips, real_clips, finder, tmp_path, second, track
):
    graph = (
        "[0]trim=end_frame=30,fade=out:20:8,setsar=1[a];"
        "[1]trim=end_frame=30,fade=in:2:8,setsar=1[b];[a][b]concat"
    )
    mouths = streamed(edited([clips[0], real_clips / second], graph, tmp_path / "v.mp4"), finder)
    assert (mouths[0].track, mouths[-1].track) == (1, track)
