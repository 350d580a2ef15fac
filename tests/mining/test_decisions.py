"""Alignment and sync, on made-up posteriors and scores."""

import numpy as np
import pytest

from lrkit.data.directory import TimedWord
from lrkit.mining.aligning import align
from lrkit.mining.calibration import calibrated
from lrkit.mining.judging import Claim, judge
from lrkit.mining.listener import STEP_RATE, Listener
from lrkit.mining.script import Line
from lrkit.mining.sentences import Sentence
from lrkit.mining.settings import MiningSettings
from lrkit.sync.evidence import OFFSETS


class Heard(Listener):
    """Hears each text from its second on, at a letter every three steps."""

    def __init__(self, **texts_by_second):
        self.steps, self.starts = 60 * STEP_RATE, {}
        self.table = np.full((self.steps, 27), 15, np.float32)
        self.table[:, 0] = 0
        for second, text in texts_by_second.items():
            for place, letter in enumerate(text):
                if letter != " ":
                    step = int(second[2:]) * STEP_RATE + 3 * place
                    self.table[step, [0, ord(letter) - 96]] = 8, 0

    def tokens(self, spelling):
        return tuple(ord(c) - 96 for c in spelling) if spelling.isascii() else ()

    def costs(self, start, end):
        return self.table[start:end]


def aligned(listener, *timed_texts, **changes):
    sentences = [Sentence(text.split(), start, start + 2) for start, text in timed_texts]
    return align(sentences, listener, MiningSettings(**changes))


def test_late_and_repeated_lines_are_found_in_order_and_wrong_ones_dropped():
    heard = Heard(
        at2="thank you all", at6="something else", at10="thank you all", at14="good night"
    )
    texts = (9, "Thank you all."), (13, "Quite different."), (17, "Thank you all."), (21, "Добрый")
    script = aligned(heard, *texts, (55, "Good night."))
    assert [round(line.words[0].start) for line in script.lines] == [2, 10]
    assert [d.reason for d in script.dropped] == ["disagreement", "unspellable", "disagreement"]
    assert len(script.sentences) == 5


def test_the_text_has_numbers_as_they_were_said_with_times_for_each_word():
    (line,) = aligned(Heard(at1="in nineteen ninety the be be see"), (3, "In 1990 the BBC")).lines
    assert line.text == "in nineteen ninety the bbc"
    assert line.words[2].start == pytest.approx(1 + 12 * 3 / STEP_RATE, abs=0.06)


def test_only_the_agreeing_part_of_a_paraphrase_is_kept():
    said = "the minister arrived early this morning and um basically refused"
    script = aligned(Heard(at1=said), (2, "The minister arrived early this morning and declined"))
    assert [line.text for line in script.lines] == ["the minister arrived early this morning"]
    assert [dropped.text for dropped in script.dropped] == ["and declined"]


def test_a_word_that_is_not_said_takes_nothing_from_the_sentence_before():
    heard = Heard(at1="that was also", at3="something quite new")
    script = aligned(heard, (3, "So something quite new."))
    assert [line.text for line in script.lines] == ["something quite new"]


def test_a_sentence_that_leaves_out_a_word_is_dropped():
    assert not aligned(Heard(at1="something is quite new"), (1, "Something quite new.")).lines


def test_a_short_line_is_not_found_inside_other_speech():
    assert not aligned(Heard(at1="nobody knows"), (1, "No.")).lines
    assert aligned(Heard(at1="nobody knows", at4="no"), (1, "No.")).lines[0].words[0].start > 3.5


@pytest.mark.parametrize("limit", [{"max_characters": 40}, {"max_seconds": 3}])
def test_a_long_sentence_is_cut_at_its_pause_and_loses_no_word(limit):
    first, second = "when the long day was over at last", "they all went home together"
    lines = aligned(Heard(at1=first, at4=second), (2, f"{first} {second}"), **limit).lines
    assert [line.text for line in lines] == [first, second]
    assert lines[0].room[1] <= lines[1].room[0]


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
