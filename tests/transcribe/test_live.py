"""Endpointing, partial results and the backlog, with a scripted recogniser."""

import numpy as np
import pytest

from lrkit.cli import transcription
from lrkit.decoding.word_times import SpokenWord
from lrkit.media.crop import CropSettings
from lrkit.text.grammar import Grammar
from lrkit.transcribe import live, source
from lrkit.transcribe.recognize import Decoded, SegmentDecoder
from lrkit.transcribe.result import Stretch
from lrkit.transcribe.segmenter import split_at_pauses
from lrkit.transcribe.vad import LAG

WORDS = ["set", "blue", "now"]
SLOTS = [[[word]] for word in WORDS]
CLOSED, OPEN_ENDED = Grammar([SLOTS]), Grammar([[*SLOTS, [["please"], []]]])


class Scripted(SegmentDecoder):
    """Word n is ten frames of the value n + 1. It makes up those it has not seen."""

    def __init__(self, grammar, posterior=0.9, least=0.45):
        self.grammar, self.posterior, self.searches = grammar, posterior, 0
        self._calibration, self._min_confidence = None, least

    def _encode(self, segment):
        return segment

    def search(self, batch):
        return [self._read(segment) for segment in batch]

    def _read(self, segment):
        if segment.still:
            return Decoded(segment, Stretch("silence", segment.start / 25, segment.end / 25))
        self.searches, words = self.searches + 1, []
        for value, word in enumerate(WORDS, 1):
            at = np.flatnonzero(segment.clip["video"] == value) / 25
            seen = (at[0], at[-1] + 0.04, self.posterior) if len(at) == 10 else (0, 0, 0)
            words.append(SpokenWord(word, *seen))
        stretch = self._stretch(segment, " ".join(WORDS), words, 3)
        return Decoded(segment, stretch, 3, 3, [word.confidence for word in words])


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    def vad(crop):
        late = [0] * LAG
        return lambda value: late.append(value) or 2.0 * (late.pop(0) > 0)

    monkeypatch.setattr("lrkit.transcribe.segmenter.LipVad", vad)
    monkeypatch.setattr(live, "perf_counter", lambda: 0)


def listen(decoder, gap=0, waiting=0, on_partial=None):
    """Each result, with how many frames had come since the last word."""
    values, taken = np.repeat([0, 1, 2, 0, 3, 0], [20, 10, 10, gap, 10, 60]), []
    frames = (taken.append(v) or source.InputFrame({"video": v}) for v in values)
    backlog = source.Backlog("camera")
    backlog.frames = waiting
    endpointer = live.Endpointer(decoder, backlog, on_partial)
    segments = split_at_pauses(frames, CropSettings(), endpointer)
    results = [(r, len(taken) - 50 - gap) for r in decoder.decode_all(segments, endpointer.ended)]
    assert np.array_equal(np.concatenate([r.segment.clip["video"] for r, _ in results]), values)
    assert [r.stretch.end for r, _ in results] == [r.segment.end / 25 for r, _ in results]
    return [(result.stretch.text, delay) for result, delay in results if result.stretch.words]


@pytest.mark.parametrize("gap", [0, 9])
def test_a_complete_sentence_ends_at_once_and_a_pause_inside_it_does_not(gap):
    assert listen(Scripted(CLOSED), gap) == [("set blue now", 5)]


@pytest.mark.parametrize(
    ("decoder", "waiting"),
    [(Scripted(OPEN_ENDED), 0), (Scripted(None), 0), (Scripted(CLOSED, 0.4), 0),
     (Scripted(CLOSED), 50)],
)  # fmt: skip
def test_what_may_go_on_or_is_doubtful_or_late_waits_for_the_pause(decoder, waiting):
    assert listen(decoder, waiting=waiting) == [("set blue now", 17)]


def test_no_search_is_made_twice_or_for_nobody():
    for grammar in CLOSED, None:
        listen(decoder := Scripted(grammar))
        assert decoder.searches == 1


def test_a_slow_model_is_not_kept_busy_with_partial_results(monkeypatch):
    monkeypatch.setattr(live, "perf_counter", iter(range(100)).__next__)
    listen(decoder := Scripted(None), on_partial=print)
    assert decoder.searches == 2


@pytest.mark.parametrize(
    ("decoder", "expected"),
    [(Scripted(CLOSED), ["set blue"]), (Scripted(None), ["set blue", "set blue now"]),
     (Scripted(None, 0.3), []), (Scripted(None, least=0.99), [])],
)  # fmt: skip
def test_partial_results_hold_only_sure_words_and_change_nothing(decoder, expected):
    shown = []
    assert listen(decoder, 5, on_partial=shown.append) == listen(decoder, 5)
    assert shown == expected


def test_partial_results_never_go_to_a_pipe(monkeypatch):
    monkeypatch.setattr(transcription.console, "is_interactive", True)
    with transcription._words_so_far() as show:
        assert show is None


@pytest.mark.parametrize(
    ("seconds_a_frame", "waiting", "behind"),
    [(0.04, 20, []), (0.001, 0, []), (0.08, 0, [3, 6, 12]), (0.001, 375, [15])],
)
def test_falling_behind_is_reported_as_it_doubles(
    seconds_a_frame, waiting, behind, monkeypatch, caplog
):
    monkeypatch.setattr(source, "monotonic", iter(np.arange(500) * seconds_a_frame).__next__)
    backlog = source.Backlog("camera")
    for _ in range(500):
        backlog.take(waiting)
    assert [round(record.args[1]) for record in caplog.records] == behind
