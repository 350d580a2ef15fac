import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import lrkit, recipe, tiny_config, tiny_options

from lrkit.core.errors import LrkitError, MediaError
from lrkit.data.directory import FACE_POSITION, Utterance, read_data_dir, write_data_dir
from lrkit.data.tables import read_table
from lrkit.features import published_landmarks
from lrkit.features.published_landmarks import LandmarkTree, read_published_track
from lrkit.features.store import FeatureSet, feature_dir
from lrkit.media.video import Video

FACE = np.tile([48, 20], (68, 1))
FACE[36:42], FACE[42:48], FACE[48:] = (24, 10), (72, 10), (48, 40)
POINTS = FACE @ [1, 1j]


@pytest.fixture(scope="module")
def clip(corpus):
    path = Path(read_data_dir(corpus / "data/train")[0].video)
    return path, len(list(Video(path)))


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_form_of_array_is_read(clip, tmp_path, protocol):
    forms = [FACE.astype(kind, order) for kind in ("<f4", ">f8", "<i4") for order in "CF"]
    entries = [forms[frame % 6] for frame in range(clip[1])]
    contents = [pickle.dumps(entries, protocol)]
    if protocol < 4:  # as numpy 1 names its module
        contents.append(contents[0].replace(b"numpy._core", b"numpy.core"))
    for content in contents:
        track = read_published_track(written(tmp_path / "a.pkl", content), Video(clip[0]))
        np.testing.assert_array_equal(track.landmarks, np.tile(POINTS, (clip[1], 1)))


def test_a_segment_is_interpolated_from_frames_outside_it(clip, tmp_path):
    entries = [None] * clip[1]
    entries[2], entries[7], entries[12] = FACE, np.zeros((68, 2)), FACE + 10
    track = read_published_track(written(tmp_path / "a.pkl", entries), Video(clip[0], 0.2, 0.6))
    np.testing.assert_allclose(track.landmarks[:, 48].real - 48, [*range(3, 11), 10, 10])
    assert track.bridged_frames == 9


def test_a_pickle_is_never_run(clip, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(MediaError, match=r"mkdir', which is refused"):
        read_published_track(written(tmp_path / "a.pkl", [Trap()]), Video(clip[0]))
    assert not (tmp_path / "ran").exists()


def test_unusable_files_name_their_cause(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(published_landmarks, "MAX_BYTES", 10**5)
    for content, cause in [
        (b"", "is empty"),
        (bytes(10**5 + 1), "it is over"),
        (pickle.dumps([FACE])[:-40], "not a list of landmarks"),
        (b"\x80\x02]r\xff\xff\x0f\x00.", "LONG_BINPUT is refused"),
        ({"landmarks": FACE}, "DICT is refused"),
        ([FACE] * 3, f"has 3 frames, and its video {clip[1]}"),
        ([FACE[:4]] * clip[1], r"expected a \(68, 2\) array"),
        ([FACE.astype(object)] * clip[1], r"expected a \(68, 2\) array"),
        ([None] * clip[1], "no frame has"),
        ([FACE * np.nan] * clip[1], "no frame has"),
    ]:
        with pytest.raises(MediaError, match=cause):
            read_published_track(written(tmp_path / "a.pkl", content), Video(clip[0]))


def test_clips_of_one_name_in_two_parts_are_not_confused(tmp_path):
    written(tmp_path / "main/7/1.5.pkl", [])
    videos = ["/lrs2/pretrain/7/1.5.mp4", "/lrs2/main/7/1.5.mp4"]
    tree = LandmarkTree.matching(tmp_path, videos)
    assert tree.file(videos[0]) == f"{tmp_path}/pretrain/7/1.5.pkl"
    with pytest.raises(LrkitError, match="would serve both"):
        LandmarkTree.matching(tmp_path / "main", videos)
    with pytest.raises(LrkitError, match=r"such as .*/pretrain/7/1\.5\.pkl for /lrs2/pretrain"):
        LandmarkTree.matching(tmp_path, videos[:1])


def test_extract_takes_keeps_and_renews_them(corpus, clip, tmp_path):
    data, tree, crop = tmp_path / "data", tmp_path / "tree", tiny_config("crop.mode=track").crop
    videos = {key: str(shutil.copy(clip[0], tmp_path / f"{key}.mp4")) for key in "ab"}
    write_data_dir(data, [Utterance(key, key, "x", video) for key, video in videos.items()])
    shutil.copy(corpus / "data/train" / FACE_POSITION, data)

    def extract(*options, mode="track"):
        settings = tiny_options(f"crop.mode={mode}")
        return lrkit("extract", data, *settings, "--jobs", 1, *options).err

    def crops(settings=crop):
        features = FeatureSet(data, settings)
        return features.video(features.kept[0])

    extract(mode="fixed")
    fixed = crops(crop.replace(mode="fixed")).astype(int)
    extract()
    written(tree / "a.pkl", [FACE + 5] * clip[1])
    assert "cropping 2 utterances" in extract("--landmarks", tree)
    assert abs(crops() - fixed).mean() > 3
    listed = read_table(feature_dir(data, FeatureSet(data, crop).crop) / "no_landmarks")
    assert listed == {"b": f"{tree}/b.pkl: no such file"}
    assert "up to date" in extract() and "up to date" in extract("--landmarks", tree)
    written(tree / "a.pkl", [FACE] * clip[1])
    assert "cropping 1 utterances" in extract("--landmarks", tree)
    assert abs(crops() - fixed).mean() < 1


def test_a_recipe_remembers_the_landmarks_and_the_model(tmp_path):
    written(tmp_path / "data/train/utt2spk", b"")
    stub = b'#!/bin/bash\nprintf "[%s]" "$LRKIT_LANDMARK_MODEL" "$@"\n'
    written(tmp_path / "lrkit", stub).chmod(0o755)
    stage = "--stage", 2, "--stop-stage", 2
    for options in ("--landmarks", tmp_path, "--landmark-model", "dlib"), ():
        output = recipe("lrs3", tmp_path, *stage, *options, path=tmp_path)
        assert "[dlib][extract]" in output and f"[--landmarks][{tmp_path}]" in output
