import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from support import ffmpeg, program

from lrkit.core.errors import MediaError
from lrkit.media.audio import SAMPLE_RATE, read_sound
from lrkit.media.encode import write_video
from lrkit.media.video import Video

LOSSLESS = "-c:v", "libx264", "-qp", "0", "-preset", "ultrafast"


def clock(path, rate, seconds=2, *options):
    """A video whose brightness is 100 a second."""
    source = f"color=s=32x32:r={rate}:d={seconds},format=gray,geq=lum='100*T',format=yuv420p"
    return ffmpeg("-f", "lavfi", "-i", source, *(options or LOSSLESS), path)


def times_shown(video):
    return np.array([frame.pixels().mean() / 100 for frame in video])


@pytest.mark.parametrize("rate", [10, 16, 25, "30000/1001", 60])
def test_any_rate_is_resampled_by_timestamp(tmp_path, rate):
    shown = times_shown(Video(clock(tmp_path / "v.mp4", rate)))
    assert len(shown) == 50
    np.testing.assert_allclose(shown, np.arange(50) / 25, atol=0.5 / Fraction(rate) + 0.015)


def test_a_variable_rate_is_resampled_by_timestamp(tmp_path):
    dropping = "-vf", "select='lt(t,1)+not(mod(n,3))'", "-vsync", "vfr", *LOSSLESS
    shown = times_shown(Video(clock(tmp_path / "v.mkv", 50, 2, *dropping)))
    assert 49 <= len(shown) <= 51
    np.testing.assert_allclose(shown, np.arange(len(shown)) / 25, atol=0.05)


@pytest.mark.parametrize("name", ["v.mp4", "v.mpg"])
def test_a_segment_has_the_frames_of_the_whole(tmp_path, name):
    source = "-f", "lavfi", "-i", "testsrc2=s=176x144:d=12"
    path = ffmpeg(*source, "-c:v", "mpeg2video", "-bf", "2", "-q:v", "1", tmp_path / name)
    part, whole = ([frame.pixels() for frame in v] for v in (Video(path, 9, 10), Video(path)))
    np.testing.assert_array_equal(part, whole[225:250])
    with pytest.raises(MediaError, match="ends before 15 s"):
        list(Video(path, 11, 15))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_turned_and_mirrored_video_looks_as_ffmpeg_shows_it(tmp_path, degrees, mirrored):
    picture = np.zeros((32, 64), np.uint8)
    picture[:16, :16] = 255
    with av.open(tmp_path / "v.mov", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=32)
        stream.set_display_rotation(degrees, hflip=mirrored)
        container.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(picture, "gray")), *stream.encode()]
        )
    (frame,) = Video(tmp_path / "v.mov")
    command = [program("ffmpeg", "Debian's ffmpeg"), "-i", tmp_path / "v.mov", "-pix_fmt", "gray"]
    shown = subprocess.run(
        [*command, "-f", "rawvideo", "-"], capture_output=True, check=True
    ).stdout
    assert frame.size == ((32, 64) if degrees % 180 else (64, 32))
    np.testing.assert_array_equal(
        frame.pixels().ravel() > 128, np.frombuffer(shown, np.uint8) > 128
    )


def test_wide_pixels_are_made_square(tmp_path):
    assert Video(clock(tmp_path / "v.mp4", 25, 1, "-vf", "setsar=2")).size == (64, 32)


def test_unusable_files_are_refused_with_the_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>Sign in</html>")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.mp4")
    clock(tmp_path / "long.mp4", 25)
    for name, cause in {
        "empty.mp4": "the file is empty",
        "page.mp4": "not a media file",
        "sound.mp4": "no video stream",
        "gone.mp4": "no such file",
        "long.mp4": "longer than 1 seconds",
    }.items():
        with pytest.raises(MediaError, match=cause) as refusal:
            list(Video(tmp_path / name, max_seconds=1))
        assert name in str(refusal.value)


def test_a_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(Path("take:1.mp4"), np.zeros((3, 16, 16, 3), np.uint8))
    assert len(list(Video(Path("take:1.mp4")))) == 3


@pytest.mark.parametrize("delay", [0, 0.2])
def test_sound_is_16_khz_mono_and_in_step_with_the_picture(tmp_path, delay):
    beep = "aevalsrc='sin(2000*t)*gt(t,3)':s=44100:d=3.9:c=stereo"
    picture = clock(tmp_path / "v.mkv", 25, 4)
    path = ffmpeg(
        "-i", picture, "-itsoffset", str(delay), "-f", "lavfi", "-i", beep,
        "-c:v", "copy", "-c:a", "pcm_s16le", tmp_path / "av.mkv",
    )  # fmt: skip
    whole, part = read_sound(path, 100, origin=0), read_sound(path, 25, 2.5, origin=0, whole=False)
    assert (len(whole), len(part)) == (100 * 640, 25 * 640)
    for sound, start in (whole, 0), (part, 2.5):
        onset = start + np.argmax(np.abs(sound) > 5000) / SAMPLE_RATE
        assert onset == pytest.approx(3 + delay, abs=0.005)
    for frames in 50, 150:
        with pytest.raises(MediaError, match="apart"):
            read_sound(path, frames, origin=0)
    with pytest.raises(MediaError, match="no sound"):
        read_sound(picture, 100)


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    path = clock(tmp_path / "v.avi", 25, 1, "-metadata", b"title=caf\xe9")
    assert len(list(Video(path))) == 25
