"""Alignment, on made-up posteriors."""

import random

import numpy as np
import pytest

from lrkit.mining import alignment
from lrkit.mining.alignment import align
from lrkit.mining.grammar import read_patterns
from lrkit.mining.recognizers import BLOCK, STEP_RATE, Posteriors, Whisper
from lrkit.mining.settings import MiningSettings
from lrkit.mining.subtitles import Sentence, cut_sentences
from lrkit.mining.transcript import make_transcript
from lrkit.transcribe.writers import Cue


class Heard(Posteriors):
    """Hears each text from its second on, at a letter every three steps."""

    def __init__(self, seconds=60, **texts_by_second):
        self.steps, self.device = seconds * STEP_RATE, "cpu"
        self.table = np.full((self.steps, 27), 15, np.float32)
        self.table[:, 0] = 0
        self.spelled = [
            (int(at[2:]), w) for at in texts_by_second for w in texts_by_second[at].split()
        ]
        for second, text in texts_by_second.items():
            for place, letter in enumerate(text):
                if letter != " ":
                    step = int(second[2:]) * STEP_RATE + 3 * place
                    self.table[step, [0, ord(letter) - 96]] = 8, 0

    def tokens(self, spelling):
        return tuple(ord(c) - 96 for c in spelling) if spelling.isascii() else ()

    def costs(self, start, end):
        return self.table[start:end]

    def _block(self, number):
        return self.table[number * BLOCK :][:BLOCK]

    def audio(self, start, end):
        return start / STEP_RATE

    def words(self):
        return self.spelled


def aligned(heard, *timed_texts, **changes):
    sentences = [Sentence(text.split(), start, start + 2) for start, text in timed_texts]
    return align(sentences, heard, MiningSettings(**changes))


def test_late_and_repeated_lines_are_found_in_order_and_wrong_ones_dropped():
    heard = Heard(
        at2="thank you all", at6="something else", at10="thank you all", at14="good night"
    )
    texts = (9, "Thank you all."), (13, "Quite different."), (17, "Thank you all."), (21, "Добрый")
    transcript = aligned(heard, *texts, (55, "Good night."))
    assert [round(line.words[0].start) for line in transcript.lines] == [2, 10, 14]
    assert [d.reason for d in transcript.dropped] == ["disagreement", "unspellable"]
    assert len(transcript.sentences) == 5


def test_the_text_has_numbers_as_they_were_said_with_times_for_each_word():
    (line,) = aligned(Heard(at1="in nineteen ninety the be be see"), (3, "In 1990 the BBC")).lines
    assert line.text == "in nineteen ninety the bbc"
    assert line.words[2].start == pytest.approx(1 + 12 * 3 / STEP_RATE, abs=0.06)


def test_only_the_agreeing_part_of_a_paraphrase_is_kept():
    said = "the minister arrived early this morning and um basically refused"
    transcript = aligned(
        Heard(at1=said), (2, "The minister arrived early this morning and declined")
    )
    assert [line.text for line in transcript.lines] == ["the minister arrived early this morning"]
    assert [dropped.text for dropped in transcript.dropped] == ["and declined"]


def test_a_word_that_is_not_said_takes_nothing_from_the_sentence_before():
    heard = Heard(at1="that was also", at3="something quite new")
    transcript = aligned(heard, (3, "So something quite new."))
    assert [line.text for line in transcript.lines] == ["something quite new"]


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


def random_sentences(count):
    """With few words, so that every run of letters comes often."""
    rng = random.Random(0)
    slots = "north south east west", "brings holds wants takes", "pale dark warm icy", "jam fog oak"
    return [" ".join(rng.choice(slot.split()) for slot in slots) for _ in range(count)]


@pytest.mark.parametrize(
    "shown",
    [
        lambda t: t + 3600,
        lambda t: max(t - 100, 0),
        lambda t: t * 30 / 24,
        lambda t: t / 100,
        lambda t: 0,
        lambda t: t + 180 * (t > 200),
    ],
    ids=["an hour late", "early", "frame rate", "bunched", "no times", "adverts cut out"],
)
def test_subtitles_are_aligned_whatever_their_times(shown, monkeypatch):
    said = {4 * n + 60 * (n > 70): text for n, text in enumerate(random_sentences(100))}
    heard = Heard(470, **{f"at{second}": text for second, text in said.items()})
    searched, locate = [], alignment.locate
    monkeypatch.setattr(alignment, "locate", lambda *a: searched.append(len(a[0])) or locate(*a))
    cues = [Cue(shown(second), shown(second + 2), [f"{text}."]) for second, text in said.items()]
    transcript = align(cut_sentences(cues), heard, MiningSettings())
    assert {round(line.words[0].start): line.text for line in transcript.lines} == said
    assert sum(searched) < 100 * len(said) * STEP_RATE


@pytest.mark.parametrize("case", [str.lower, str.upper, str.capitalize])
@pytest.mark.parametrize("size", [1, 4, 7])
def test_without_punctuation_sentences_end_at_pauses_and_not_with_their_cues(case, size):
    said = "we walked along the river until it got dark", "then the others came back for supper"
    words = " ".join(said).split()
    cues = [
        Cue(n / 3, (n + size) / 3, [case(" ".join(words[n:][:size]))]) for n in range(0, 16, size)
    ]
    transcript = align(cut_sentences(cues), Heard(at0=said[0], at4=said[1]), MiningSettings())
    assert [line.text for line in transcript.lines] == transcript.sentences == list(said)


def test_neighbours_may_share_a_sound():
    transcript = aligned(Heard(at1="we all liked thisound is quite another matter"),
                     (1, "We all liked this."), (2, "Sound is quite another matter."))  # fmt: skip
    first, second = transcript.lines
    assert first.words[-1].start < first.words[-1].end <= second.words[0].start + 0.001


def scripted(heard, tmp_path, *lines):
    cues = [Cue(second, second + 2, [text]) for second, text in lines] or None
    return make_transcript(cues, heard, MiningSettings(), tmp_path)


def test_capitals_that_are_not_heard_are_no_text(tmp_path):
    lines = (1, "Somebody is at the door."), (4, "DOORBELL RINGS"), (7, "GO AWAY NOW!")
    transcript = scripted(Heard(at1="somebody is at the door", at7="go away now"), tmp_path, *lines)
    assert transcript.sentences == ["somebody is at the door", "go away now"]


@pytest.mark.parametrize("subtitle", [None, "Thank you for waiting.", "Merci de votre patience."])
def test_speech_in_another_language_is_named_and_gives_no_text(subtitle, tmp_path, monkeypatch):
    def recognize(self, second, write=True):
        return ("French", "") if second > 30 else ("", "Good evening to you all. " * 9 + "APPLAUSE")

    monkeypatch.setattr(Whisper, "recognize", recognize)
    heard = Heard(at1="good evening to you all", at40="merci de votre patience")
    heard.spelled[5:] = [(40, word) for word in ("mercy", "devote", "passions")]
    lines = (1, "Good evening to you all."), (40, subtitle)
    transcript = scripted(heard, tmp_path, *lines * bool(subtitle))
    assert (
        [line.text for line in transcript.lines]
        == transcript.sentences
        == ["good evening to you all"]
    )
    assert transcript.language == "French" and [d.reason for d in transcript.dropped] == [
        "language"
    ]


def test_a_grammar_writes_what_follows_it_and_whisper_the_rest(tmp_path, monkeypatch):
    (tmp_path / "grammar").write_text("[please] (turn on|switch off) lamp b|c|2\nstop\n")
    free = "we shall not stop until the work is finished"
    heard = Heard(
        80, at2="please turn on lamp see", at6="switch off lamp two", at10="stop", at60=free
    )
    asked = []
    monkeypatch.setattr(Whisper, "recognize", lambda _, at: asked.append(at) or ("", free))
    settings = MiningSettings(grammar=read_patterns(tmp_path / "grammar"))
    lines = make_transcript(None, heard, settings, tmp_path).lines
    said = ["please turn on lamp c", "switch off lamp two", "stop", free]
    assert [line.text for line in lines] == said
    assert asked == [59.5]
