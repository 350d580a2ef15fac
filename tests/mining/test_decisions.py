"""Alignment and sync, on made-up posteriors and scores."""

import numpy as np

from lrkit.data.directory import TimedWord
from lrkit.mining.calibration import calibrated
from lrkit.mining.judging import Claim, judge
from lrkit.mining.results import Line
from lrkit.sync.evidence import OFFSETS

LINE = Line(tuple(TimedWord(word, n, n + 1) for n, word in enumerate("abcdef")), (0, 6))


def claim(face, scores, offset=0):
    """None stands for a word that the face is not seen for."""
    table = np.full((6, len(OFFSETS)), -10.0)
    table[:, offset == OFFSETS] = np.array([score or 0 for score in scores])[:, None]
    seen = np.array([score is not None for score in scores])
    return Claim(face, table, np.tile(seen[:, None], len(OFFSETS)), np.eye(2)[face])


def outcome(*claims):
    verdicts = judge([LINE], [claims])
    return [(v.line.text, "none" if v.faceless else v.sighting) for v in verdicts]


def test_words_go_to_the_face_that_speaks_them():
    early, late = [15] * 3 + [None] * 3, [None] * 3 + [15] * 3
    assert outcome(claim(0, [5] * 6), claim(1, [15] * 6)) == [("a b c d e f", 1)]
    assert outcome(claim(0, early), claim(1, late)) == [("a b c", 0), ("d e f", 1)]
    assert outcome(claim(0, early)) == [("a b c", 0), ("d e f", "none")]
    assert outcome(claim(0, [20] * 3 + [-15] * 3)) == [("a b c", 0), ("d e f", None)]
    assert outcome(claim(0, [15] * 5 + [-5])) == [("a b c d e f", 0)]
    assert outcome(claim(0, [1] * 6)) == [("a b c d e f", None)]


def test_the_offset_can_change_but_not_for_one_doubtful_line():
    offsets, strengths = [7, 7, -20, 7, -3, -3], [15, 15, 8, 15, 15, 15]
    claims = [[claim(0, [s] * 6, offset)] for offset, s in zip(offsets, strengths, strict=True)]
    verdicts = judge([LINE] * 6, claims)
    assert [v.offset for v in verdicts] == [7, 7, 7, 7, -3, -3]
    assert [v.sighting for v in verdicts] == [0, 0, None, 0, 0, 0]


def test_a_middling_fit_is_a_voice_over_only_for_a_face_that_usually_fits_well():
    claims = [[claim(0, [80] * 6)]] * 4 + [[claim(0, [12] * 6)], [claim(1, [12] * 6)]]
    verdicts = judge([LINE] * 6, calibrated([LINE] * 6, claims))
    assert [verdict.sighting for verdict in verdicts] == [0, 0, 0, 0, None, 1]
