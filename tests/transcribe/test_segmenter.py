"""Splitting at pauses, on a drawn talker whose speech is known."""

import itertools
import subprocess
import sys
import threading
import tracemalloc

import cv2
import numpy as np
import pytest

from lrkit.corpora.talking_face import PHONES, REST, Talker, articulate
from lrkit.media.crop import CropSettings
from lrkit.media.encode import write_video
from lrkit.media.video import Video
from lrkit.transcribe.segmenter import LONGEST, split_at_pauses
from lrkit.transcribe.source import InputFrame, InputSettings, prefetch, read_frames

CROP = CropSettings(width=96, height=80, colour=True, span=2)


def perform(seconds, modality="video"):
    """Rests and speaks in turn. Gives the frames, and which of them are speech."""
    rng, phones, times = np.random.default_rng(0), [], []
    for number, length in enumerate(seconds):
        letters = itertools.islice(itertools.cycle("mafilosujeka"), round(length / 0.1))
        phones += [PHONES[letter] if number % 2 else REST for letter in letters]
        times += [0.1] * (len(phones) - len(times))
    movement, talker = articulate(phones, times), Talker.random(rng)
    spoken = np.searchsorted(np.cumsum(seconds), (np.arange(len(movement)) + 0.5) / 25) % 2 == 1
    if modality == "audio":
        return talker.speak(movement, rng).reshape(-1, 640), spoken
    return talker.draw(movement, rng), spoken


def segments_of(frames, modality="video", cuts=(), **options):
    inputs = (InputFrame({modality: frame}, cut=n in cuts) for n, frame in enumerate(frames))
    return list(split_at_pauses(inputs, CROP, **options))


@pytest.mark.parametrize("modality", ["video", "audio"])
def test_each_utterance_is_one_segment_and_no_frame_is_lost(modality):
    frames, spoken = perform([0.3, 2, 0.8, 1, 7, 3, 2, 0.8], modality)
    segments = segments_of(frames, modality)
    assert np.array_equal(np.concatenate([segment.clip[modality] for segment in segments]), frames)
    assert [segment.start for segment in segments] == [
        0,
        *(segment.end for segment in segments[:-1]),
    ]
    held = [
        spoken[segment.start : segment.end].sum() / 25 for segment in segments if not segment.still
    ]
    assert held == pytest.approx([2, 1, 3, 0.8], abs=0.05)
    assert max(segment.frames for segment in segments if not segment.still) < 4.2 * 25


def test_repeated_frames_of_a_slow_camera_are_no_pause():
    frames, _ = perform([1, 3, 1.5, 3, 1])
    assert sum(not segment.still for segment in segments_of(frames[::3].repeat(3, 0))) == 2


@pytest.mark.parametrize(("vad", "utterances"), [(0.3, 2), (0.8, 1)])
def test_slack_speech_is_no_pause(vad, utterances, monkeypatch):
    monkeypatch.setattr("lrkit.transcribe.segmenter.LipVad", lambda crop: float)
    levels = np.repeat([0, 2, vad, 2, 0], [30, 40, 16, 40, 30])
    assert sum(not segment.still for segment in segments_of(levels)) == utterances


def test_a_short_recording_is_whole_whatever_its_pauses():
    frames, _ = perform([0.5, 1, 2, 1])
    (segment,) = segments_of(frames, cuts=[60])
    assert segment.whole and np.array_equal(segment.clip["video"], frames)


def test_a_short_recording_is_split_between_speakers():
    frames, _ = perform([0, 4])
    inputs = (InputFrame({"video": frame}, track=n >= 50) for n, frame in enumerate(frames))
    assert [segment.start for segment in split_at_pauses(inputs, CROP)] == [0, 50]


def test_speech_with_no_pause_is_cut_where_it_is_calmest():
    frames, spoken = perform([0, 9, 0.3, 9])
    first, second = segments_of(frames)
    assert first.cut_short and not second.cut_short and first.frames <= LONGEST
    assert not spoken[first.end]


def test_a_cut_ends_an_utterance_only_while_the_lips_rest():
    frames, _ = perform([0, 3, 0.5, 3])
    assert [segment.start for segment in segments_of(frames, cuts=[30, 85])] == [0, 85]


def test_no_segment_spans_a_lost_face_or_another_speaker():
    frames, _ = perform([0, 8])
    inputs = [
        InputFrame({} if 50 <= n < 90 else {"video": frame}, track=n >= 150)
        for n, frame in enumerate(frames)
    ]
    found = [
        (segment.start, bool(segment.clip), segment.still)
        for segment in split_at_pauses(inputs, CROP)
    ]
    assert found == [(0, True, False), (50, False, True), (90, True, False), (150, True, False)]


@pytest.mark.parametrize("audio", [np.zeros, lambda n: np.random.default_rng(0).normal(0, 900, n)])
def test_silence_and_steady_noise_are_still(audio):
    assert all(segment.still for segment in segments_of(audio((300, 640)), "audio"))


def test_a_real_silent_face_is_still_in_noise_and_under_a_moving_camera(
    real_clips, finder, tmp_path
):
    frames = [frame.pixels(colour=True) for frame in Video(real_clips / "grid/s1/bbie8n.mp4")]
    rng, resting, shaken = np.random.default_rng(0), frames[-12:] + frames[:-13:-1], []
    for number, frame in enumerate(resting * 3):
        swing = np.sin(number / 9)
        matrix = cv2.getRotationMatrix2D((180, 260), 4 * swing, 1)
        matrix[0, 2] += 12 * swing
        moved = cv2.warpAffine(frame, matrix, (360, 288), borderMode=cv2.BORDER_REPLICATE)
        noise = 6 * rng.standard_normal((288, 360, 1), np.float32)
        shaken.append((moved * (1 + swing / 10) + noise).clip(0, 255).astype(np.uint8))
    write_video(tmp_path / "silent.mp4", np.array(shaken))
    settings = InputSettings(CropSettings(mode="track"), "video")
    for video, still in (tmp_path / "silent.mp4", True), (real_clips / "faces/lwbsza.mpg", False):
        (segment,) = split_at_pauses(read_frames(video, settings), settings.crop)
        assert segment.still == still


def test_memory_does_not_grow_with_length():
    frames, _ = perform([1, 2, 6, 16], "audio")

    def peak(repeats):
        tracemalloc.start()
        for _ in split_at_pauses(
            (InputFrame({"audio": f.copy()}) for _ in range(repeats) for f in frames), CROP
        ):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(6) < 1.1 * peak(2)


def test_reading_ahead_keeps_order_and_errors_and_leaves_no_thread():
    def failing():
        yield from range(50)
        raise ValueError("late")

    threads, got = threading.active_count(), []
    with pytest.raises(ValueError, match="late"):
        got.extend(prefetch(failing(), 4))
    assert got == list(range(50))
    endless = prefetch(counter := itertools.count(), 4)
    assert next(endless) == 0
    endless.close()
    assert threading.active_count() == threads and next(counter) < 10


def test_stopping_a_live_source_keeps_what_has_come_in():
    stop, full = threading.Event(), threading.Event()

    def endless():
        yield from range(6)
        full.set()
        yield from itertools.count(6)

    items = prefetch(endless(), 5, stop, live_delay=3)
    assert next(items) == 0 and full.wait(60)
    stop.set()
    assert list(items) == list(range(1, 1 + 5 + 3))


def test_a_program_does_not_end_while_its_thread_is_making_an_item():
    script = """
import time
from lrkit.transcribe.source import prefetch
def slow():
    yield 0
    time.sleep(0.3)
    print("made")
    yield 1
next(unfinished := prefetch(slow(), 4))
time.sleep(0.05)
"""
    script = f"import atexit; atexit.register(print, 'ended'){script}"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"made",
        b"ended",
    ]
