"""The decisions, on made-up scores."""

import numpy as np

from lrkit.sync.detection import OFFSETS, Candidate, SpeakerScorer, detect_speakers

WORDS = np.array([(8 * n, 8 * n + 8) for n in range(6)])


def candidate(face, scores, offset=0):
    """None stands for a word that the face is not seen for."""
    table = np.full((6, len(OFFSETS)), -10.0)
    table[:, offset == OFFSETS] = np.array([score or 0 for score in scores])[:, None]
    seen = np.array([score is not None for score in scores])
    return Candidate(face, table, np.tile(seen[:, None], len(OFFSETS)))


def outcome(*candidates):
    found = detect_speakers([WORDS], [candidates])
    return [(len(d.words), d.face, d.speaks) for d in found]


def test_words_go_to_the_face_that_speaks_them():
    early, late = [15] * 3 + [None] * 3, [None] * 3 + [15] * 3
    assert outcome(candidate(0, [5] * 6), candidate(1, [15] * 6)) == [(6, 1, True)]
    assert outcome(candidate(0, early), candidate(1, late)) == [(3, 0, True), (3, 1, True)]
    assert outcome(candidate(0, early)) == [(3, 0, True), (3, None, False)]
    assert outcome(candidate(0, [20] * 3 + [-15] * 3)) == [(3, 0, True), (3, 0, False)]
    assert outcome(candidate(0, [15] * 5 + [-5])) == [(6, 0, True)]
    assert outcome(candidate(0, [-1] * 6), candidate(1, [1] * 6)) == [(6, 1, False)]
    assert outcome() == [(6, None, False)]


def test_the_offset_can_change_but_not_for_one_doubtful_sentence():
    offsets, strengths = [7, 7, -20, 7, -3, -3], [9, 9, 8, 9, 9, 9]
    candidates = [[candidate(0, [s] * 6, o)] for o, s in zip(offsets, strengths, strict=True)]
    found = detect_speakers([WORDS] * 6, candidates)
    assert [d.offset for d in found] == [7, 7, 7, 7, -3, -3]
    assert [d.speaks for d in found] == [True, True, False, True, True, True]


def test_a_middling_fit_is_a_voice_over_only_among_very_good_ones():
    for usual, speaks in (16, False), (7, True):
        candidates = [[candidate(0, [score] * 6)] for score in [usual] * 4 + [4]]
        assert [d.speaks for d in detect_speakers([WORDS] * 5, candidates)] == [True] * 4 + [speaks]


def test_the_scorer_finds_overlapping_stretches_of_a_long_stream():
    scorer = SpeakerScorer(np.full(640, frame, np.int16) for frame in range(1, 3001))
    assert scorer._excerpt(-2, 3)[:, 0].tolist() == [0, 0, 1, 2, 3]
    for start in 2000, 1900, 2040, 2900:
        expected = [frame * (frame <= 3000) for frame in range(start + 1, start + 221)]
        assert scorer._excerpt(start, start + 220)[:, 0].tolist() == expected
    assert len(scorer._held) < 1000
