import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support import (
    assert_kaldi_would_accept,
    ffmpeg,
    lrkit,
    pad_to_one_size_and_time,
    tiny_config,
    tiny_options,
)

from lrkit.core.errors import LrkitError
from lrkit.core.outputs import RECORD
from lrkit.data.directory import FACE_POSITION, Segment, Utterance, read_data_dir, write_data_dir
from lrkit.data.tables import read_table
from lrkit.features import extract_job
from lrkit.features.store import FeatureSet, feature_dir

CROP = tiny_config().crop


@pytest.fixture
def data(corpus, tmp_path):
    """Twenty utterances with videos of their own, not yet extracted."""
    utterances = []
    for utterance in read_data_dir(corpus / "data/train")[:20]:
        copy = shutil.copy(utterance.video, tmp_path)
        utterances.append(replace(utterance, video=copy, audio=copy))
    write_data_dir(tmp_path / "data", utterances)
    shutil.copy(corpus / "data/train" / FACE_POSITION, tmp_path / "data")
    return tmp_path / "data"


def extract(data, *changes, jobs=1, status=0):
    return lrkit("extract", data, *tiny_options(*changes), "--jobs", jobs, status=status).err


def test_stores_crops_audio_and_a_contact_sheet_whatever_the_jobs(data):
    extract(data, jobs=2)
    features = FeatureSet(data, CROP)
    stored, first = feature_dir(data, features.crop), features.kept[0]
    frames = int(read_table(data / "utt2num_frames")[first.id])
    assert features.video(first).shape == (frames, 16, 24, 1)
    assert features.audio(first).shape == (frames * 640,)
    assert len(read_table(stored / "feats.scp")) == 20
    assert cv2.imread(str(stored / "contact_sheet.png")).shape[0] == 20 * 48
    shutil.rmtree(data / "feats")
    extract(data, jobs=1)
    assert FeatureSet(data, CROP).fingerprint == features.fingerprint


def test_frame_counts_are_replaced_only_if_lrkit_wrote_them(data):
    table, (first, second, *_) = data / "utt2num_frames", read_data_dir(data)
    table.write_text(theirs := f"{first.id} 298\n")
    assert "keeping" in extract(data) and table.read_text() == theirs
    table.unlink()
    extract(data)
    before = read_table(table)
    assert before[first.id] != before[second.id]
    (data / RECORD).unlink()  # as 0.4.0 left it
    shutil.copy(second.video, first.video)
    extract(data)
    assert read_table(table) == before | {first.id: before[second.id]}
    table.write_text(edited := table.read_text().replace("\n", "0\n", 1))
    assert "keeping" in extract(data) and table.read_text() == edited


def test_only_what_changed_is_done_again_and_stale_features_are_refused(data):
    first, second = read_data_dir(data)[:2]
    pad_to_one_size_and_time(first.video, second.video)
    extract(data)
    assert "up to date" in extract(data)
    shutil.copy2(second.video, first.video)
    with pytest.raises(LrkitError, match=f"{first.id} are missing, damaged or out of date"):
        FeatureSet(data, CROP)
    assert "cropping 1 utterances" in extract(data)
    features = FeatureSet(data, CROP)
    np.testing.assert_array_equal(features.video(first), features.video(second))
    with pytest.raises(LrkitError, match="lrkit extract"):
        FeatureSet(data, CROP.replace(colour=True))


def test_touched_and_moved_videos_are_read_once_and_not_extracted_again(data, monkeypatch):
    extract(data)
    first, *others = read_data_dir(data)
    moved = shutil.copy(first.video, str(data / "moved.mp4"))
    for utterance in others:
        Path(utterance.video).touch()
    write_data_dir(data, [replace(first, video=moved, audio=moved), *others])
    monkeypatch.setattr("lrkit.core.fingerprint.time", SimpleNamespace(time_ns=lambda: 0))
    assert len(FeatureSet(data, CROP).kept) == 20 and "up to date" in extract(data)
    monkeypatch.setattr("lrkit.core.fingerprint._digest_with", None)
    assert len(FeatureSet(data, CROP).kept) == 20


def test_features_that_knew_videos_by_size_and_time_are_migrated(data):
    replaced, other, touched, copied, later = (Path(u.video) for u in read_data_dir(data)[:5])
    pad_to_one_size_and_time(replaced, other, later)
    extract(data)
    for path in data.glob("feats/*/*.index"):
        index = json.loads(path.read_text())
        for source in (notes["source"] for notes in index["records"].values()):
            status = Path(source["files"][0]).stat()
            source["versions"] = [f"{status.st_size}-{status.st_mtime_ns}"] * 2
        path.write_text(json.dumps(index))
    Path(shutil.copy2(copied, data / "copy")).replace(copied)
    assert len(FeatureSet(data, CROP).kept) == 20
    touched.touch()
    for video in replaced, later:
        shutil.copy2(other, video)
        assert "cropping 1 utterances" in extract(data)
    digests = FeatureSet(data, CROP).clip_digests
    assert len(set(digests.values())) == 18


def test_an_interrupted_run_keeps_its_finished_shards(data, monkeypatch):
    calls, crop_mouth = iter(range(18)), extract_job.crop_mouth

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return crop_mouth(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(extract_job, "crop_mouth", interrupted)
        extract(data, status=130)
    assert "cropping 4 utterances" in extract(data)


def test_a_truncated_shard_is_noticed_and_replaced(data):
    extract(data)
    before = FeatureSet(data, CROP)
    shard = next(feature_dir(data, before.crop).glob("*.shard"))
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(LrkitError, match="damaged"):
        FeatureSet(data, CROP)
    extract(data)
    assert FeatureSet(data, CROP).fingerprint == before.fingerprint and not shard.exists()


def test_features_outlive_their_videos(data):
    extract(data)
    for path in data.parent.glob("*.mp4"):
        path.unlink()
    assert "up to date" in extract(data)
    assert len(FeatureSet(data, CROP).kept) == 20


def test_rejections_have_reasons_and_silent_clips_are_kept(data):
    broken, silent, *others = read_data_dir(data)
    open(broken.video, "w").close()  # noqa: PTH123
    ffmpeg("-i", others[0].video, "-an", "-c", "copy", silent.video)
    assert "read 20, kept 19" in extract(data)
    features = FeatureSet(data, CROP)
    assert "is empty" in read_table(feature_dir(data, features.crop) / "rejected")[broken.id]
    assert_kaldi_would_accept(data)
    assert not features.has_audio(silent) and features.has_audio(others[0])
    for utterance in others:
        open(utterance.video, "w").close()  # noqa: PTH123
    assert "only 1 of 20" in extract(data, status=1)


def test_a_segment_is_that_part_of_the_recording(data):
    whole = read_data_dir(data)[0]
    spans = {"a": Segment("r", 0, 1.0), "b": Segment("r", 0.4, 0.8)}
    write_data_dir(data, [replace(whole, id=n, segment=s, words=()) for n, s in spans.items()])
    extract(data)
    features = FeatureSet(data, CROP)
    first, part = features.kept
    np.testing.assert_array_equal(features.video(part), features.video(first)[10:20])
    np.testing.assert_array_equal(features.audio(part), features.audio(first)[6400:12800])


def test_another_crop_needs_no_second_tracking(real_clips, finder, tmp_path, monkeypatch):
    video = str(real_clips / "grid/s1/lrarzn.mpg")
    write_data_dir(tmp_path, [Utterance("a", "s", "x", video, video)])
    assert "1 lost the face for a while" in extract(tmp_path)
    monkeypatch.delattr(extract_job, "track_face")
    extract(tmp_path, "crop.colour=true")
    features = FeatureSet(tmp_path, CROP.replace(colour=True))
    assert features.video(features.kept[0]).shape == (75, 16, 24, 3)


def test_a_chosen_face_and_its_motion_are_kept_for_other_crops(real_clips, finder, tmp_path):
    graph = (
        "split[a][b];[b]trim=end_frame=1,loop=74:1,setpts=N/25/TB[still];[still][a]hstack,"
        "crop=640:288:'40+40*sin(6*t)':0"
    )
    clip = real_clips / "grid/s1/bbaf3s.mp4"
    video = str(ffmpeg("-i", clip, "-lavfi", graph, "-preset", "ultrafast", tmp_path / "v.mp4"))
    write_data_dir(tmp_path, [Utterance("a", "s", "x", video, video)])

    def movement(*options, colour=False):
        lrkit("extract", tmp_path, *tiny_options(f"crop.colour={colour}"), "--jobs", 1, *options)
        features = FeatureSet(tmp_path, CROP.replace(colour=colour))
        return features.video(features.kept[0]).std(0).mean()

    speaking, still = movement(colour=True), movement("--face", 1)
    assert still < speaking / 2
    assert movement(colour=True) < speaking / 2 and movement() == still
    assert movement("--face", 0, colour=True) == speaking


def test_subsets_and_unions_keep_their_features_when_the_source_is_deleted(data, tmp_path):
    extract(data)
    expected = FeatureSet(data, CROP).fingerprint
    for name, count in ("few", 3), ("all", 20):
        lrkit("data", "subset", data, tmp_path / name, "--count", count)
    lrkit("data", "combine", tmp_path / "union", tmp_path / "few", tmp_path / "all")
    shutil.rmtree(data)
    assert FeatureSet(tmp_path / "union", CROP).fingerprint == expected
    assert "up to date" in extract(tmp_path / "few")


def test_it_stops_early_if_the_disk_would_fill(data, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert "--store compact" in extract(data, status=1)
    monkeypatch.undo()
    assert "cropping 4 utterances" in extract(data)


def test_trying_a_rejected_clip_again_changes_nothing_that_a_recipe_reruns_by(work):
    first, second, *others = read_data_dir(work / "data/test")
    (broken := work / "broken.mp4").write_text("no video")

    def state(*utterances):
        if utterances:
            write_data_dir(work / "data/test", [*utterances, *others])
        lrkit("extract", "data/test", "--model", "exp/lite", "--jobs", 1)
        return lrkit("fingerprint", "data/test/feats").out

    rejecting = state(replace(first, video=str(broken)), second)
    assert state() == rejecting
    shutil.copy(second.video, broken)
    assert state() != rejecting
