import random

import pytest

from lrkit.core.errors import LrkitError
from lrkit.mining.sources import find_sources
from lrkit.mining.subtitles import cut_sentences, read_cues, spoken_forms
from lrkit.transcribe.writers import Cue

CUES = [Cue(1.5, 3, ["Tom & I were", "in room"]), Cue(3, 4.25, ["12"]), Cue(3661, 3662, ["Yes."])]
SRT = """1
00:00:01,500 --> 00:00:03,000
<i>Tom & I</i> were
{\\an8}in room

2
00:00:03,000 --> 00:00:04,250
12

3
00:00:05,000 --> 00:00:06,000
[MUSIC] ♪ la la ♪

4
01:01:01,000 --> 01:01:02,000 X1:10 X2:20
(sighs) Yes.
"""
VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

NOTE checked
twice

opening
00:01.500 --> 00:03.000 align:start
<v Ann>Tom &amp; I<00:00:02.000><c> were</c>
in room

00:03.000 --> 00:04.250
12

NOTE the end

01:01:01.000 --> 01:01:02.000
Yes.
"""


def read(tmp_path, text):
    (path := tmp_path / "talk.srt").write_bytes(text.encode())
    return read_cues(path)


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        VTT,
        "\ufeff" + SRT.replace("\n", "\r\n"),
        SRT.replace("\n", "\r\r\n"),
        SRT.replace("\n\n", "\n"),
        SRT.replace(",", ".").replace("00:00:0", "0:0:"),
        "\n\n".join(SRT.split("\n\n")[::-1]),
    ],
)
def test_subtitles_read_alike_however_they_were_saved(tmp_path, text):
    assert read(tmp_path, text) == CUES


def test_names_and_lyrics_go_and_a_censored_word_stays(tmp_path):
    lines = "ÉLODIE:", "John: What the f*** is s***?", "# la la #", "*sighs* It was this: rain"
    (cue,) = read(tmp_path, "00:02,0 --> 00:01,9\n" + "\n".join(lines))
    assert cue == Cue(2, 2, ["— What the f*** is s***?", "It was this: rain"])


def test_rolling_captions_say_each_line_once(tmp_path):
    shown = [
        (0, 2, " \none two"),
        (2, 2.01, "one two"),
        (2.01, 4, "one two\nthree"),
        (5, 6, "three"),
    ]
    text = "WEBVTT\n" + "".join(f"\n00:{a:06.3f} --> 00:{b:06.3f}\n{t}\n" for a, b, t in shown)
    assert [cue.lines for cue in read(tmp_path, text)] == [["one two"], ["three"], ["three"]]


@pytest.mark.parametrize(
    "shown",
    [
        ["a b", "a b\nc d", "a b\nc d\ne f", "c d\ne f\ng"],
        ["a", "a b", "a b c", "a b c\nd", "a b c\nd e", "d e\nf g"],
        ["a b c", "APPLAUSE", "d e LAUGHTER f", "- Music.", "g"],
    ],
)
def test_captions_give_each_spoken_word_once(tmp_path, shown):
    text = "".join(f"00:0{n},0 --> 00:0{n + 1},0\n{lines}\n\n" for n, lines in enumerate(shown))
    assert " ".join(line for cue in read(tmp_path, text) for line in cue.lines) == "a b c d e f g"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no subtitles in it"),
        ("Just a transcript.\n", "no subtitles in it"),
        (SRT.replace("03,000 --> ", "03,000 -> "), "srt:7: expected times"),
        ("Lost words\n\n" + SRT, "srt:1: this text has no times"),
    ],
)
def test_faulty_subtitles_are_refused_with_their_line(tmp_path, text, cause):
    with pytest.raises(LrkitError, match=cause):
        read(tmp_path, text)


def test_any_damage_to_subtitles_gives_sentences_or_a_clear_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        text = list(rng.choice([SRT, VTT]))
        for _ in range(rng.randint(1, 6)):
            text[rng.randrange(len(text))] = rng.choice(["", *"\n:-<>[(0²٣.,$—字 "])
        try:
            sentences = cut_sentences(read(tmp_path, "".join(text)))
        except LrkitError as error:
            outcomes.add("talk.srt" in str(error) and "refused")
            continue
        forms = [spoken_forms(word, "en") for s in sentences for word in s.words]
        outcomes.add(all(f.words for word in forms for part in word for f in part) and "read")
    assert outcomes == {"refused", "read"}


@pytest.mark.parametrize(
    ("lines", "sentences"),
    [
        (["It rained all", "day. J. Smith", "left!"], "It rained all day.|J. Smith left!"),
        (["— Who? — Me, I think, sir."], "Who?|Me, I think, sir."),
        (["You know, we won, and they lost, sadly."], "You know, we won,|and they lost, sadly."),
        (["Stop.", "A line with no end", "Another one."], "Stop.|A line with no end|Another one."),
        (["今天很好，我们走。"], "今 天 很 好 ，|我 们 走 。"),
    ],
)
def test_sentences_end_at_punctuation_and_not_with_their_cues(lines, sentences):
    cues = [Cue(number, number + 1, [line]) for number, line in enumerate(lines)]
    assert "|".join(" ".join(s.words) for s in cut_sentences(cues)) == sentences


@pytest.mark.parametrize(
    ("written", "language", "said"),
    [
        ("1984", "en", "nineteen eighty four"),
        ("$1,200.", "en", "one thousand two hundred dollars"),
        ("100", "en", "a hundred"),
        ("$1", "en", "one dollar"),
        ("£5m", "en", "five million pounds"),
        ("1980s", "en", "nineteen eighties"),
        ("05", "en", "oh five"),
        ("21st", "en", "twenty first"),
        ("3.5", "en", "three point five"),
        ("21", "de", "einundzwanzig"),
        ("9" * 30, "en", "9" * 30),
    ],
)
def test_numbers_are_tried_as_they_may_be_said(written, language, said):
    assert said in [" ".join(form.words) for form in spoken_forms(written, language)[0]]


def test_each_video_gets_a_name_and_its_own_subtitles(tmp_path):
    names = "a/Talk.MP4 a/talk.SRT a/talk.de.srt b/talk.mp4 b/talk.en-GB.vtt b/talk.srt "
    names += "c.mov c.mov.srt d.old.avi d.old.srt e.mkv f.mp4 f.fr.srt"
    for name in names.split():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    (tmp_path / "in/g.mkv").write_text("e.mkv")
    sources, refused = find_sources([tmp_path / "in"], [], "en", tmp_path / "out")
    chosen = [source.subtitles and source.subtitles.name for source in sources]
    assert chosen == ["talk.SRT", "c.mov.srt", "d.old.srt", None, "talk.en-GB.vtt"]
    assert len({source.name.lower() for source in sources}) == 5
    assert "not marked 'en'" in refused[tmp_path / "in/f.mp4"]
    assert "the same as" in refused[tmp_path / "in/g.mkv"]
