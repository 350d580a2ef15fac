import struct
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from support import ffmpeg, program

from lrkit.core.errors import MediaError
from lrkit.media.audio import SAMPLE_RATE, read_audio, stream_audio, stream_audio_alone
from lrkit.media.container import Live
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
    image = np.zeros((32, 64), np.uint8)
    image[:16, :16] = 255
    with av.open(tmp_path / "v.mov", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=32)
        stream.set_display_rotation(degrees, hflip=mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image, "gray")), *stream.encode()])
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
    (tmp_path / "part.mp4").write_bytes(clock(tmp_path / "long.mp4", 25).read_bytes()[:500])
    for name, cause in {
        "empty.mp4": "the file is empty",
        "page.mp4": "not a media file",
        "sound.mp4": "no video stream",
        "part.mp4": "cut off",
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
def test_audio_is_16_khz_mono_and_in_step_with_the_video(tmp_path, delay):
    beep = "aevalsrc='sin(2000*t)*gt(t,3)':s=44100:d=3.9:c=stereo"
    image = clock(tmp_path / "v.mkv", 25, 4)
    path = ffmpeg(
        "-i", image, "-itsoffset", str(delay), "-f", "lavfi", "-i", beep,
        "-c:v", "copy", "-c:a", "pcm_s16le", tmp_path / "av.mkv",
    )  # fmt: skip
    whole, part = read_audio(path, 100, origin=0), read_audio(path, 25, 2.5, origin=0, whole=False)
    assert (len(whole), len(part)) == (100 * 640, 25 * 640)
    for audio, start in (whole, 0), (part, 2.5):
        onset = start + np.argmax(np.abs(audio) > 5000) / SAMPLE_RATE
        assert onset == pytest.approx(3 + delay, abs=0.005)
    for frames in 50, 150:
        with pytest.raises(MediaError, match="apart"):
            read_audio(path, frames, origin=0)
    with pytest.raises(MediaError, match="no audio"):
        read_audio(image, 100)


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    path = clock(tmp_path / "v.avi", 25, 1, "-metadata", b"title=caf\xe9")
    assert len(list(Video(path))) == 25


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("reordered.avi", "-c:v libx264 -x264-params bframes=3:b-adapt=0 -qp 1"),
        ("raw.h264", "-c:v libx264 -qp 1"),
        ("raw.m2v", "-q:v 1 -bf 2"),
        ("late.mkv", "-qp 0 -output_ts_offset 100"),
        ("wrapping.ts", "-c:v libx264 -qp 0 -output_ts_offset 95441.5"),
        ("fragments.mp4", "-qp 0 -g 10 -movflags frag_keyframe+empty_moov"),
        ("full_range.mp4", "-qp 0 -pix_fmt yuvj420p"),
        ("deep.mkv", "-c:v ffv1 -pix_fmt yuv444p10le"),
        ("alpha.mov", "-c:v qtrle -pix_fmt argb"),
    ],
)
def test_the_form_of_a_file_changes_neither_time_nor_brightness(tmp_path, name, options):
    shown = times_shown(Video(clock(tmp_path / name, 50, 2, *options.split())))
    np.testing.assert_allclose(shown, np.arange(50) / 25, atol=0.035)


@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_looks_like_the_picture_that_it_was_made_from(tmp_path, curve):
    colours = np.full((2, 32, 32, 3), (200, 140, 110), np.uint8)
    colours[:, :16] = 70
    write_video(tmp_path / "plain.mp4", colours)
    graph = f"format=gbrp,zscale=tin=bt709:pin=bt709:p=bt2020:t={curve}:m=2020_ncl:r=tv:npl=203"
    tags = "-color_trc", curve, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"
    path = ffmpeg("-i", tmp_path / "plain.mp4", "-vf", f"{graph},format=yuv420p10le", *tags,
                  *LOSSLESS, tmp_path / "hdr.mp4")  # fmt: skip
    for colour in False, True:
        plain, hdr = (next(iter(Video(p))).pixels(colour) for p in (tmp_path / "plain.mp4", path))
        np.testing.assert_allclose(hdr[[4, 28]], plain[[4, 28]].astype(int), atol=14)


def test_interlaced_video_has_no_comb(tmp_path):
    bar = "color=s=128x64:r=50:d=0.8,format=gray,geq=lum='255*lt(abs(X-3*N),8)',format=yuv420p"
    path = ffmpeg("-f", "lavfi", "-i", f"{bar},interlace", "-flags", "+ilme+ildct", "-top", "1",
                  "-c:v", "mpeg2video", "-q:v", "1", tmp_path / "v.ts")  # fmt: skip
    frames = [frame.pixels() > 128 for frame in Video(path)]
    assert len(frames) == 20
    for number, frame in enumerate(frames[2:-2], 2):
        assert (frame[8:-8] == (abs(np.arange(128) - 6 * number) < 8)).mean() > 0.99


def test_a_picture_is_turned_by_any_angle(tmp_path):
    image = np.zeros((64, 64), np.uint8)
    image[30:34, 54:58] = 255
    with av.open(tmp_path / "v.mov", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=64)
        stream.set_display_rotation(30)  # anticlockwise
        stored = av.VideoFrame.from_ndarray(image, "gray")
        container.mux([*stream.encode(stored), *stream.encode()])
    (frame,) = Video(tmp_path / "v.mov")
    row, column = np.argwhere(frame.pixels() > 128).mean(0) - (frame.size[0] - 1) / 2
    assert complex(column, -row) == pytest.approx(24 * np.exp(1j * np.pi / 6), abs=1)


def test_what_the_container_crops_is_not_shown(tmp_path):
    image = np.zeros((1, 32, 64, 3), np.uint8)
    image[:, 6:22, 20:52] = 255
    write_video(tmp_path / "v.mp4", image)
    path = ffmpeg("-i", tmp_path / "v.mp4", "-c", "copy", tmp_path / "v.mov")
    # A clean aperture of 32x16, off centre, added to the sample entry and to each atom's size.
    atom = struct.pack(">I4s8i", 40, b"clap", 32, 1, 16, 1, 4, 1, -2, 1)
    data = bytearray(path.read_bytes())
    at = data.rindex(b"moov") - 4
    for name in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1":
        at = data.index(name, at) - 4
        struct.pack_into(">I", data, at, int.from_bytes(data[at : at + 4]) + len(atom))
    at = data.index(b"avcC", at) - 4
    path.write_bytes(data[:at] + atom + data[at:])
    (frame,) = Video(path)
    assert frame.size == (32, 16) and frame.pixels().min() > 200


def test_an_mp4_that_is_cut_inside_its_index_is_refused(tmp_path):
    path = ffmpeg("-f", "lavfi", "-i", "testsrc=s=96x96:d=2", tmp_path / "v.mp4")
    whole = path.read_bytes()
    for size in range(whole.rindex(b"moov") + 4, len(whole), 40):
        path.write_bytes(whole[:size])
        with pytest.raises(MediaError, match=r"cut off|no video stream"):
            list(Video(path))


def test_the_default_streams_are_read(tmp_path):
    sources = "color=s=64x64:d=1", "anullsrc=d=1", "color=white:s=32x32:d=1", "sine=d=1"
    path = ffmpeg(
        *(word for source in sources for word in ("-f", "lavfi", "-i", source)),
        "-map", "0", "-map", "1", "-map", "2", "-map", "3", "-disposition", "0",
        "-disposition:v:1", "default", "-disposition:a:1", "default", tmp_path / "v.mkv",
    )  # fmt: skip
    assert Video(path).size == (32, 32) and read_audio(path, 25).std() > 1000


def beeping(path, *options):
    """Two seconds of `clock`, with a beep from 1 s on."""
    beep = "aevalsrc='sin(2000*t)*gt(t,1)':s=48000:d=2"
    image = clock(path.with_suffix(".clock.mkv"), 25)
    return ffmpeg("-i", image, "-f", "lavfi", "-i", beep, *LOSSLESS, *options, path)


def onset(audio):
    return np.argmax(np.abs(audio) > 5000) / SAMPLE_RATE


@pytest.mark.parametrize("restart", ["0", "5000"])
def test_joined_recordings_stay_in_step_though_their_clock_and_form_change(tmp_path, restart):
    second = "-s", "64x48", "-ar", "32000", "-ac", "2", "-output_ts_offset", restart
    parts = beeping(tmp_path / "a.ts"), beeping(tmp_path / "b.ts", *second)
    (tmp_path / "v.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    video = Video(tmp_path / "v.ts")
    frames = [frame.pixels() for frame in video]
    assert 100 <= len(frames) <= 102 and {frame.shape for frame in frames} == {(32, 32)}
    at_one_second = 60 + np.argmax([frame[16, 16] >= 99 for frame in frames[60:]])
    audio = read_audio(video.path, len(frames), origin=video.origin)
    assert 2.4 + onset(audio[60 * 640 :]) == pytest.approx(at_one_second / 25, abs=0.04)


def test_a_gap_is_held_in_the_video_and_silent_in_the_audio(tmp_path):
    gap = "select='not(between(t,0.22,0.78))'"
    path = beeping(tmp_path / "v.mkv", "-vf", gap, "-af", f"a{gap}", "-vsync", "vfr",
                   "-c:a", "pcm_s16le", "-ac", "6")  # fmt: skip
    np.testing.assert_allclose(times_shown(Video(path))[[5, 17, 20]], [0.2, 0.2, 0.8], atol=0.015)
    assert onset(read_audio(path, 50, origin=0)) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi", "v.flv", "v.wmv", "v.mxf"])
def test_a_file_that_is_cut_off_is_refused_though_its_start_plays(tmp_path, name):
    source = "-f", "lavfi", "-i", "testsrc2=s=64x64:d=2"
    path = ffmpeg(*source, "-movflags", "faststart", tmp_path / name)
    assert len(list(Video(path))) == 50
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert len(list(Video(path, 0, 0.2))) == 5
    with pytest.raises(MediaError, match="cut off"):
        list(Video(path))


def test_damaged_packets_are_counted_and_the_rest_keeps_its_time(tmp_path):
    path = clock(tmp_path / "v.mov", 25, 2, "-c:v", "png")
    with av.open(path) as container:
        lost = [(packet.pos, packet.size) for packet in container.demux()][20:23]
    with path.open("r+b") as file:
        for position, size in lost:
            file.seek(position)
            file.write(bytes(size))
    shown = times_shown(video := Video(path))
    assert video.damaged_frames == 3
    np.testing.assert_allclose(shown[23:], np.arange(23, 50) / 25, atol=0.02)


def test_streamed_audio_is_the_audio_that_is_stored(tmp_path):
    video = Video(path := beeping(tmp_path / "v.mp4"))
    streamed = np.concatenate([row for _, row in zip(video, stream_audio(video), strict=False)])
    np.testing.assert_array_equal(streamed, read_audio(path, 50, origin=video.origin))
    np.testing.assert_array_equal(np.concatenate([*stream_audio_alone(path)][:50]), streamed)
    short = Video(beeping(tmp_path / "short.mp4", "-af", "atrim=end=1"))
    with pytest.raises(MediaError, match="apart"):
        next(stream_audio(short))


def test_only_a_live_source_is_fetched(tmp_path, server):
    server.files["/v.ts"] = clock(tmp_path / "v.ts", 25).read_bytes()
    url = f"{server.url}/v.ts"
    assert len(list(Video(Live(url)))) == 50
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n"
    (tmp_path / "list.m3u8").write_text(playlist)
    for path in Path(url), tmp_path / "list.m3u8":
        with pytest.raises(MediaError):
            list(Video(path))
