import bz2
import csv
import hashlib

import cv2
import numpy as np
import pytest
from support import ffmpeg

from lrkit.core.errors import LrkitError, MediaError
from lrkit.media import landmark_file
from lrkit.media.crop import CropSettings, FacePosition, crop_mouth, for_mouth_video, mouth_poses
from lrkit.media.display import warp
from lrkit.media.encode import write_video
from lrkit.media.faces import MeshFinder
from lrkit.media.tracking import track_face
from lrkit.media.video import Video

CROP = CropSettings(mode="track", width=48, height=32, span=1.3)


@pytest.fixture
def clip(real_clips):
    return real_clips / "grid/s1/bbaf3s.mp4"


def crops_of(path, finder, settings=CROP):
    video = Video(path)
    return crop_mouth(video, settings, track_face(video, finder)).crops.astype(float)


def likenesses(first, second):
    pairs = zip(first, second, strict=True)
    return np.array([np.corrcoef(one.ravel(), other.ravel())[0, 1] for one, other in pairs])


def filtered(clip, graph, tmp_path):
    return ffmpeg(
        "-i",
        clip,
        "-filter_complex",
        graph,
        "-crf",
        "15",
        "-preset",
        "ultrafast",
        tmp_path / "v.mp4",
    )


@pytest.mark.parametrize("kind", ["finder", "dlib_finder"])
def test_mouth_centres_are_within_a_tenth_of_the_eye_distance(real_clips, request, kind):
    finder = request.getfixturevalue(kind)
    with (real_clips / "mouths.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for row in rows[::150] + [row for row in rows if row["clip"].endswith(".mpg")]:
        centres, _ = mouth_poses(track_face(Video(real_clips / row["clip"]), finder))
        listed = complex(float(row["mouth_x"]), float(row["mouth_y"]))
        assert abs(centres.mean() - listed) < float(row["eye_distance"]) / 10, row["clip"]


@pytest.mark.parametrize(
    "graph",
    [
        "scale=1080:864,pad=1920:1080:700:100",
        "pad=1280:720:200:300",
        "rotate=0.2",
        "rotate=0.8:oh=360",
        "transpose=1",
        "scale=144:116,pad=480:270:300:100",
    ],
)
def test_the_crop_does_not_depend_on_the_framing(clip, finder, tmp_path, graph):
    original, reframed = crops_of(clip, finder), crops_of(filtered(clip, graph, tmp_path), finder)
    assert np.corrcoef(original.ravel(), reframed.ravel())[0, 1] > 0.85


@pytest.mark.parametrize(
    "graph",
    [
        "pad=640:480:140:96,crop=400:320:'120+100*sin(7*t)':'80+50*sin(5*t)'",
        "pad=400:320:20:16,crop=360:288:'14+12*random(1)':'10+12*random(2)':exact=1",
        "scale=720:576,zoompan=z='1+0.012*in':x='317-iw/zoom/2':y='357-ih/zoom/2':d=1:s=360x288",
        "rotate='0.5*sin(2.5*t)'",
        "split[a][b];[a]trim=end_frame=37[c];[b]trim=start_frame=37,setpts=PTS-STARTPTS,"
        "scale=240:192,pad=360:288:110:20[d];[c][d]concat",
    ],
    ids=["pan", "shake", "zoom", "roll", "cut"],
)
def test_every_crop_keeps_up_with_a_moving_camera(clip, finder, tmp_path, graph):
    original, moved = crops_of(clip, finder), crops_of(filtered(clip, graph, tmp_path), finder)
    assert likenesses(original, moved).min() > 0.87  # a pixel off, at the most


@pytest.mark.parametrize("squeeze", [0.6, 0.75])
def test_a_face_that_seems_turned_is_followed(clip, finder, tmp_path, squeeze):
    """A flat picture, foreshortened as a head that turns by 40 to 55 degrees would be."""
    upright, _ = mouth_poses(track_face(Video(clip), finder))
    width = round(180 * squeeze) * 2
    path = filtered(clip, f"scale={width}:288,setsar=1,pad=360:288", tmp_path)
    track = track_face(Video(path), finder)
    expected = upright.real * width / 360 + 1j * upright.imag
    assert track.bridged_frames == 0 and abs(mouth_poses(track)[0] - expected).max() < 6


def test_a_microphone_beside_the_lips_replaces_no_crop(clip, finder, tmp_path):
    graph = "drawbox=168:200:26:60:c=0x202020:t=fill:enable='between(n,25,50)'"
    video = Video(filtered(clip, graph, tmp_path))
    track, plain = track_face(video, finder), track_face(Video(clip), finder)
    assert crop_mouth(video, CROP, track).bridged_frames == 0
    assert abs(mouth_poses(track)[0] - mouth_poses(plain)[0]).max() < 5


def test_opencv_gives_the_landmarks_that_litert_does(clip, finder, monkeypatch):
    monkeypatch.setattr("lrkit.media.faces.find_spec", lambda name: None)
    other = MeshFinder(landmark_file.landmark_path())
    tracks = [track_face(Video(clip, 0, 0.6), own) for own in (finder, other)]
    np.testing.assert_allclose(tracks[0].landmarks, tracks[1].landmarks, atol=0.3)


@pytest.mark.parametrize("options", [[], ["-colorspace", "bt709"], ["-pix_fmt", "yuvj420p"]])
def test_a_patch_is_that_of_the_whole_picture(clip, tmp_path, options):
    stored = ffmpeg("-i", clip, "-frames", "1", *options, tmp_path / "a.mp4")
    turned = ffmpeg("-i", stored, "-c", "copy", "-metadata:s:v", "rotate=90", tmp_path / "b.mov")
    for frame in (next(iter(Video(path))) for path in (stored, turned)):
        assert frame.display.planes(frame.stored, 3)
        for colour in False, True:
            window = 150 + 160j, 1.9 + 0.7j, (40, 30)
            expected = warp(frame.pixels(colour), *window).astype(int)
            assert abs(frame.patch(*window, colour) - expected).mean() < 1.5
        expected = cv2.resize(frame.pixels(), (32, 24)).astype(int)
        assert abs(frame.thumbnail((32, 24)) - expected).max() <= 2


@pytest.mark.parametrize("hand", ["c=0xd09070", "c=gray"])
def test_a_covered_mouth_is_bridged_and_recorded(clip, finder, tmp_path, hand):
    graph = f"drawbox=132:196:56:36:{hand}:t=fill:enable='between(n,30,39)'"
    video = Video(filtered(clip, graph, tmp_path))
    crops, bridged = crop_mouth(video, CROP, track_face(video, finder))
    assert bridged == 10
    assert (crops[30:40] == crops[40]).all() and (crops[29] != crops[40]).any()


def test_a_short_gap_is_bridged_and_recorded(clip, finder, tmp_path):
    path = filtered(clip, "drawbox=c=gray:t=fill:enable='lt(n,4)+between(n,30,39)'", tmp_path)
    assert 14 <= track_face(Video(path), finder).bridged_frames <= 20
    assert crops_of(path, finder).std((1, 2, 3)).min() > 5


@pytest.mark.parametrize(
    ("hidden", "cause"), [("1", "no face found"), ("gt(n,30)", "face is lost")]
)
def test_without_a_face_the_clip_is_refused(clip, finder, tmp_path, hidden, cause):
    path = filtered(clip, f"drawbox=80:60:170:200:c=blue:t=fill:enable='{hidden}'", tmp_path)
    with pytest.raises(MediaError, match=cause):
        track_face(Video(path), finder)
    if cause == "face is lost":
        assert track_face(Video(path), finder, any_gaps=True).fitted.max() <= 31


def test_follows_the_speaker_and_not_a_larger_still_face(clip, finder, tmp_path):
    still = "trim=end_frame=1,loop=74:1,setpts=N/25/TB,scale=450:360,crop=450:288"
    graph = f"split[a][b];[b]{still}[s];[s][a]hstack"
    video = Video(filtered(clip, graph, tmp_path))
    track = track_face(video, finder)
    assert track.other_faces == 1 and track.landmarks.real.min() > 450
    assert track_face(video, finder, face=1).landmarks.real.max() < 450
    with pytest.raises(MediaError, match="no face number 3, since it shows only 2"):
        track_face(video, finder, face=3)


def test_follows_the_speaker_when_the_faces_swap_sizes(clip, finder, tmp_path):
    zoom = "zoompan=z='{}':x='158-iw/zoom/2':y='180-ih/zoom/2':d=1:s=360x288"
    graph = (
        f"split[a][b];[a]{zoom.format('1.5-in/150')}[speaker];[b]trim=end_frame=1,loop=74:1,"
        f"setpts=N/25/TB,{zoom.format('1+in/150')},noise=alls=8:allf=t[still];[speaker][still]hstack"
    )
    track = track_face(Video(filtered(clip, graph, tmp_path)), finder)
    assert track.other_faces == 1 and track.landmarks.real.max() < 360


def test_the_mean_face_anchor_finds_the_same_mouth(clip, finder):
    track = track_face(Video(clip), finder)
    (centres, eyes), (aligned, _) = mouth_poses(track), mouth_poses(track, "mean_face")
    assert 0 < abs(aligned - centres).max() < abs(eyes).mean() / 8


def test_a_single_frame_in_colour(clip, finder, tmp_path):
    crops = crops_of(
        filtered(clip, "trim=end_frame=1", tmp_path), finder, CROP.replace(colour=True)
    )
    assert crops.shape == (1, 32, 48, 3) and crops[..., 0].mean() > crops[..., 2].mean()


def test_fixed_and_already_cropped_modes_need_no_track(tmp_path):
    frames = np.zeros((2, 64, 96, 3), np.uint8)
    frames[:, 40:48, 60:76] = 255
    write_video(tmp_path / "v.mp4", frames)
    video = Video(tmp_path / "v.mp4")
    face = FacePosition(frame=(96, 64), mouth=(67.5, 43.5), eye_distance=32)
    fixed = CropSettings(mode="fixed", face=face, width=32, height=16, span=1)
    assert not fixed.needs_track(video)
    assert fixed.replace(face=face.replace(frame=(160, 160))).needs_track(video)
    expected = frames[:, 36:52, 52:84, :1] > 128
    np.testing.assert_array_equal(crop_mouth(video, fixed, None).crops > 128, expected)
    halved = crop_mouth(video, CROP.replace(mode="cropped"), None).crops
    np.testing.assert_array_equal(halved > 128, frames[:, ::2, ::2, :1] > 128)


def test_dlibs_file_is_downloaded_checked_and_kept(server, tmp_path, monkeypatch):
    monkeypatch.delenv("LRKIT_LANDMARK_MODEL", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(landmark_file, "DEBIAN_PATH", tmp_path / "absent")
    monkeypatch.setattr(landmark_file, "DLIB_URL", f"{server.url}/model.bz2")
    monkeypatch.setattr(landmark_file, "DLIB_SHA256", hashlib.sha256(b"model").hexdigest())
    with pytest.raises(LrkitError, match="libdlib-data"):
        landmark_file.find_landmark_file(landmark_file.DLIB)
    server.files["/model.bz2"] = bz2.compress(b"other")
    with pytest.raises(LrkitError, match="checksum"):
        landmark_file.find_landmark_file(landmark_file.DLIB)
    server.files["/model.bz2"] = bz2.compress(b"model")
    assert landmark_file.find_landmark_file(landmark_file.DLIB).read_bytes() == b"model"
    server.files.clear()
    assert landmark_file.find_landmark_file(landmark_file.DLIB).read_bytes() == b"model"


def test_the_face_models_are_downloaded_checked_and_kept(server, tmp_path, monkeypatch):
    def no_index(folder):
        raise LrkitError("no index")

    monkeypatch.delenv("LRKIT_LANDMARK_MODEL", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    files = dict.fromkeys(landmark_file.MEDIAPIPE_FILES, (7, hashlib.sha256(b"model").hexdigest()))
    monkeypatch.setattr(landmark_file, "MEDIAPIPE_FILES", files)
    monkeypatch.setattr(landmark_file, "MEDIAPIPE_URL", server.url)
    monkeypatch.setattr(landmark_file, "fetch_from_package_index", no_index)
    server.files |= {f"/{name}?generation=7": b"other" for name in files}
    with pytest.raises(LrkitError, match="no index"):
        landmark_file.find_landmark_file()
    server.files |= dict.fromkeys(server.files, b"model")
    folder = landmark_file.find_landmark_file()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == dict.fromkeys(
        files, b"model"
    )
    server.files.clear()
    assert landmark_file.find_landmark_file() == folder
    with pytest.raises(LrkitError, match="damaged, or not MediaPipe's"):
        MeshFinder(folder)
    with pytest.raises(LrkitError, match="name a folder with"):
        landmark_file.find_landmark_file(tmp_path)


def test_88_pixels_are_cut_from_the_middle_of_96(tmp_path):
    write_video(
        tmp_path / "v.mp4", np.random.default_rng(0).integers(0, 255, (2, 96, 96, 3), np.uint8)
    )
    video, model = Video(tmp_path / "v.mp4"), CropSettings(mode="track", width=88, height=88)
    crops = crop_mouth(video, for_mouth_video(video.size, model), None).crops
    np.testing.assert_array_equal(crops[..., 0], [frame.pixels()[4:92, 4:92] for frame in video])


def test_a_few_blank_frames_are_bridged_and_many_refused(tmp_path):
    frames = np.zeros((20, 32, 48, 3), np.uint8)
    frames[3:, :16] = 200
    write_video(tmp_path / "few.mp4", frames)
    write_video(tmp_path / "many.mp4", frames[:5])
    mouth = crop_mouth(Video(tmp_path / "few.mp4"), CROP.replace(mode="cropped"), None)
    assert mouth.bridged_frames == 3 and mouth.crops[0].max() > 150
    with pytest.raises(MediaError, match="3 of 5 frames are blank"):
        crop_mouth(Video(tmp_path / "many.mp4"), CROP.replace(mode="cropped"), None)
