"""Subtitles, read back by FFmpeg's own parsers."""

import re
from itertools import pairwise

import av
import numpy as np
import pytest

from lrkit import SpokenWord, Stretch
from lrkit.transcribe.preview import Captioner
from lrkit.transcribe.writers import WRITERS, cues


def utterance(words, start=0.0, pace=0.3):
    timed = [
        SpokenWord(word, start + n * pace, start + (n + 1) * pace, 0.5)
        for n, word in enumerate(words)
    ]
    return Stretch("speech", start, timed[-1].end + 0.2, " ".join(words), tuple(timed))


def shown(path):
    """Each cue's times, and what is left of its text once a player has obeyed the markup."""
    with av.open(str(path)) as container:
        for packet in container.demux():
            for subtitle in packet.decode() if packet.size else ():
                text = subtitle.ass.decode().split(",", 8)[8]
                text = re.sub(r"(?<!\\)\{[^}]*\}", "", text).replace("\\N", " ")
                text = re.sub(r"\\([{}])", r"\1", text).replace("\u2060", "")
                start, length = (float(t * packet.time_base) for t in (packet.pts, packet.duration))
                yield start, start + length, text.replace("｛", "{").replace("｝", "}")


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_text_stays_text_and_times_pass_the_hour(form, tmp_path):
    texts = ["<i>a</i> <unk> b", "00:00:01,000 --> 00:00:02,000", "AT&T &amp; {x} {\\an8}", "7"]
    stretches = [utterance(text.split(), 3595 + 3 * n, 0.5) for n, text in enumerate(texts)]
    path = tmp_path / f"a.{form}"
    path.write_text("".join(WRITERS[form]("a.mp4", stretches)), encoding="utf-8")
    starts, ends, read = zip(*shown(path), strict=True)
    assert list(read) == texts and starts == pytest.approx([3595, 3598, 3601, 3604])
    assert ends == pytest.approx([3596.5, 3599.5, 3603, 3604.7])


@pytest.mark.parametrize("seed", range(20))
def test_cues_are_short_in_order_and_hold_every_word(seed):
    rng = np.random.default_rng(seed)
    words = ["x" * length for length in rng.integers(1, 14, rng.integers(1, 70))]
    stretch = utterance(words, 5, rng.uniform(0.15, 0.9))
    found = cues(stretch)
    assert " ".join(line for cue in found for line in cue.lines) == stretch.text
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 for cue in found)
    assert all(0 < cue.end - cue.start <= 6 for cue in found) and found[-1].end <= stretch.end
    assert all(before.end <= after.start for before, after in pairwise(found))


def test_chinese_is_unspaced_and_twice_as_wide():
    (cue,) = cues(utterance([*"今天各地天气晴好" * 3, "BBC"], pace=0.1))
    assert "".join(cue.lines) == "今天各地天气晴好" * 3 + " BBC" and len(cue.lines) == 2


@pytest.mark.parametrize(("text", "drawable"), [("Привет, Zoë", True), ("a \U0010fffd", False)])
def test_a_caption_is_drawn_or_the_missing_letters_are_named(text, drawable, monkeypatch):
    warnings = []
    monkeypatch.setattr(
        "lrkit.transcribe.preview.log.warning", lambda *parts: warnings.append(parts)
    )
    image = np.full((120, 160, 3), 90, np.uint8)
    Captioner((160, 120)).draw(image, [text, text * 9])
    assert (image[:60] == 90).all() and image[60:].min() == 30 and image.max() > 90
    assert len(warnings) == (not drawable)
