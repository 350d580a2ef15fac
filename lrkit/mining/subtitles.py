"""SRT and WebVTT files: their cues, their sentences, and the ways that each word may be said.

The parser is our own, as pysubs2 1.9 reads WebVTT's notes and a line of broken times as speech.
"""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_lines
from lrkit.core.jobs import chunks, even_size
from lrkit.data.directory import TimedWord
from lrkit.text.normalize import TextSettings, spaced
from lrkit.transcribe.writers import Cue

MOST_BYTES = 50_000_000
TIME = r"(?:(\d{1,3}):)?(\d{1,3}):(\d\d?)(?:[.,](\d{1,6}))?"
TIMING = re.compile(rf"{TIME}\s*-->\s*{TIME}(?:\s.*)?")
BROKEN_TIMING = re.compile(r"[-\d:.,]+(?:\s+-+|-) ?>|\d+:\d+:\d+[.,:]\d+\s")
REMARK = re.compile(r"(NOTE|STYLE|REGION)\b", re.IGNORECASE)
MARKUP = re.compile(r"<rt>[^<]*|<[/\w][^<>]*>|\{[^{}]*\}")
INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
UNSPOKEN = re.compile(
    r"\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|(?<![\w*])\*[^*]+\*(?![\w*])|[♪♫][^♪♫]*[♪♫]?|(?m:^# .*)"
)
DASH = re.compile(r"^(?:[-–—]+|>>+)\s*")
NAME = re.compile(r"(\w[\w .']{0,24}):(?: |$)")
NEW_SPEAKER = "—"
"""Starts a cue's line where somebody else begins to speak."""
SOUNDS = "APPLAUSE|LAUGHTER|CHEERING|CHEERS AND APPLAUSE|MUSIC|INAUDIBLE|CROSSTALK|BLANK_AUDIO"
SOUND_LABEL = re.compile(rf"\b(?:{SOUNDS})(?: (?:AND )?(?:{SOUNDS}|PLAYS|PLAYING))*\b[.!]?")
STOPS, COMMAS, CLOSING = ".?!…。？！؟।॥።", ",;:，、；：،؛", "\"'”’»」』"
TITLES = {"mr", "mrs", "ms", "dr", "st", "prof", "vs", "jr", "sr", "mt"}
INITIALS = re.compile(r"(?:[^\W\d]\.)+")
LONGEST_GAP = 2.0
"""Seconds between two cues of one sentence."""
MOST_WORDS = 60
"""Longer ones are cut blindly. Others wait until their pauses are known."""
FEW_WORDS = 4
"""A cue with fewer, and no punctuation, is looked for together with its neighbour."""


def read_cues(path: Path) -> list[Cue]:
    """In the order of time, without those that have nothing to say."""
    if not (written := sorted(_written_cues(path), key=lambda cue: cue.start)):
        raise LrkitError(f"{path}: no subtitles in it; expected SRT or WebVTT")
    cues, before = [], Cue(0, 0, [])
    for cue in written:
        cue = cue._replace(lines=spoken_lines(cue.lines))
        if lines := _new_lines(before, cue):
            cues.append(cue._replace(lines=lines))
        before = cue
    return cues


def _written_cues(path: Path) -> Iterator[Cue]:
    lines = dict(read_lines(path, MOST_BYTES))
    is_vtt = next(iter(lines.values()), "").upper().startswith("WEBVTT")
    cue, numbers, in_remark = None, list[int](), False
    for number, line in lines.items():
        if is_vtt and number - 1 not in lines:
            in_remark = bool(REMARK.match(line)) and not TIMING.fullmatch(_above(lines, number))
        if timing := TIMING.fullmatch(line):
            if numbers and _names_cue(lines, numbers[-1]):
                numbers.pop()
            if cue:
                yield cue._replace(lines=[lines[n] for n in numbers])
            elif numbers and not is_vtt:
                raise LrkitError(f"{path}:{numbers[0]}: this text has no times above it")
            start, end = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
            cue = Cue(start, max(start, end), [])  # the times only say where to look
            numbers, in_remark = [], False
        elif BROKEN_TIMING.match(line):
            raise LrkitError(
                f"{path}:{number}: expected times such as 00:01:02,500 --> 00:01:04,000"
            )
        elif not in_remark:
            numbers.append(number)
    if cue:
        yield cue._replace(lines=[lines[n] for n in numbers])


def _above(lines: dict[int, str], number: int) -> str:
    """The line above a blank one, which some programs put after the times."""
    return lines.get(number - 2, "")


def _names_cue(lines: dict[int, str], number: int) -> bool:
    """Whether the last line before some times is their number or name, and not text."""
    opens_block, touches_times = number - 1 not in lines, number + 1 in lines
    if lines[number].isdecimal():
        return opens_block or touches_times
    return opens_block and touches_times


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def spoken_lines(lines: list[str]) -> list[str]:
    r"""
    >>> spoken_lines(["<i>Tom &amp; I</i> [door", "slams]", "- ANN: (softly) Yes?"])
    ['Tom & I', '— Yes?']
    """
    text = re.sub(r"\\N|<br ?/?>", "\n", "\n".join(lines)).replace(r"\h", " ")
    text = INVISIBLE.sub("", html.unescape(MARKUP.sub("", text)))
    tidy = (" ".join(line.split()) for line in UNSPOKEN.sub(" ", text).split("\n"))
    said = (_marking_speaker(line) for line in map(_without_sounds, tidy))
    return [line for line in said if any(map(str.isalnum, line))]


def _without_sounds(line: str) -> str:
    """Their names have no brackets in some subtitles, nor at times in Whisper's text.

    >>> [_without_sounds(line) for line in ("APPLAUSE Thanks.", "Applause.", "I LIKE MUSIC")]
    ['Thanks.', '', 'I LIKE MUSIC']
    """
    if SOUND_LABEL.fullmatch(DASH.sub("", line).upper()) and not line.islower():
        return ""
    return line if line.isupper() else " ".join(SOUND_LABEL.sub("", line).split())


def _marking_speaker(line: str) -> str:
    """A word that is wrongly taken for a name is only left out of its clip."""
    said = DASH.sub("", line)
    name = NAME.match(said)
    if name and (name[1].isupper() or (name[1].istitle() and name[1].count(" ") < 2)):
        said = said[name.end() :]
    return line if said == line else f"{NEW_SPEAKER} {said}"


def _new_lines(before: Cue, cue: Cue) -> list[str]:
    """Live and automatic captions show their last lines again, or grow word by word."""
    if cue.start < before.end + 0.1:
        text = "\n".join(cue.lines)
        scrolls = max(len(before.lines), len(cue.lines)) > 1 or cue.end - cue.start < 0.1
        for first in range(len(before.lines)):
            shown = "\n".join(before.lines[first:])
            if text.startswith((f"{shown} ", f"{shown}\n")) or (text == shown and scrolls):
                return text.removeprefix(shown).strip().splitlines()
    return cue.lines


class Sentence(NamedTuple):
    words: list[str]
    """As they are written, with their punctuation."""
    start: float
    end: float
    """When the subtitles show it."""
    goes_on: bool = False
    """Whether no punctuation parts it from the next, so that only a pause can."""
    label: bool = False
    """Whether it is in capitals among text that is not, as the names of sounds are."""
    unpunctuated: bool = False
    """Whether its subtitles have hardly any stops, so that it may hold the end of a sentence."""


def cut_sentences(cues: Sequence[Cue]) -> list[Sentence]:
    """
    >>> cues = [Cue(0, 2, ["Well, Dr. Lee is in, but"]), Cue(2, 3, ["not today, Ann. Sorry!"])]
    >>> [" ".join(sentence.words) for sentence in cut_sentences(cues)]
    ['Well, Dr. Lee is in,', 'but not today, Ann.', 'Sorry!']
    """
    sentences = []
    stops = sum(_ends_sentence(word) for cue in cues for word in _words(cue))
    punctuated = len(cues) == 1 or 5 * stops > len(cues)
    mixed_case = any(not line.isupper() for cue in cues for line in cue.lines)
    for passage, goes_on in _passages(cues, punctuated):
        for clause in _clauses(passage):
            for part in chunks(clause, even_size(len(clause), MOST_WORDS)):
                words, ends = [timed.word for timed in part], part[-1] is clause[-1]
                runs_on = not ends or (goes_on and part[-1] is passage[-1])
                label = mixed_case and "".join(words).isupper()
                times = part[0].start, part[-1].end
                sentences.append(Sentence(words, *times, runs_on, label, not punctuated))
    return sentences


def _passages(cues: Sequence[Cue], punctuated: bool) -> Iterator[tuple[list[TimedWord], bool]]:
    """Runs of words that are aligned apart, and whether a sentence may go on after each."""
    passage, shown_until = list[TimedWord](), 0.0
    for cue in cues:
        words, soon = _timed_words(cue), cue.start - shown_until < LONGEST_GAP
        if punctuated:
            joined = soon and not words[0].word[0].isupper()
        else:
            short = min(len(passage), len(words)) < FEW_WORDS
            joined = soon and short and len(passage) < 4 * FEW_WORDS
        for number, timed in enumerate(words):
            if passage and (timed.word == NEW_SPEAKER or not (number or joined)):
                last = passage[-1].word
                ended = _ends_sentence(last) or _ends_in(last, COMMAS)
                yield passage, not ended and timed.word != NEW_SPEAKER
                passage = []
            if timed.word != NEW_SPEAKER:
                passage.append(timed)
        shown_until = cue.end
    if passage:
        yield passage, False


def _words(cue: Cue) -> list[str]:
    return spaced(" ".join(cue.lines)).split()


def _timed_words(cue: Cue) -> list[TimedWord]:
    words = _words(cue)
    letters = list(accumulate(map(len, words), initial=0))
    times = (cue.start + (cue.end - cue.start) * count / letters[-1] for count in letters)
    return [TimedWord(word, *span) for word, span in zip(words, pairwise(times), strict=True)]


def _clauses(passage: Sequence[TimedWord]) -> Iterator[Sequence[TimedWord]]:
    """A comma does not cut off a word or two, which would be found anywhere."""
    stops = [_ends_sentence(timed.word) for timed in passage[:-1]] + [True]
    first = 0
    for last, timed in enumerate(passage):
        long_enough = last - first >= 2 and not any(stops[last + 1 : last + 3])
        if stops[last] or (_ends_in(timed.word, COMMAS) and long_enough):
            yield passage[first : last + 1]
            first = last + 1


def _ends_sentence(word: str) -> bool:
    shortened = word.lower().removesuffix(".") in TITLES or INITIALS.fullmatch(word)
    return _ends_in(word, STOPS) and not shortened


def _ends_in(text: str, marks: str) -> bool:
    return text.rstrip(CLOSING).endswith(tuple(marks))


NUMBER = re.compile(r"([$£€]?)(\d+(?:[.,]\d+)*)(?:(st|nd|rd|th|'?s|m|bn)\b)?", re.IGNORECASE)
PARTS = re.compile(rf"{NUMBER.pattern}|[%&+]|[^\d%&+]+?(?=[$£€]\d|[\d%&+]|$)", re.IGNORECASE)
MOST_DIGITS = 15
# How an English recogniser tends to spell them.
LETTER_NAMES = {
    "a": "ay", "b": "be,bee", "c": "see", "d": "de,dee", "e": "ee", "f": "ef", "g": "ge,gee",
    "h": "aitch", "i": "eye", "j": "jay", "k": "kay", "l": "el", "m": "em", "n": "en", "o": "oh",
    "p": "pe,pea", "q": "cue", "r": "are", "s": "es", "t": "tea", "u": "you", "v": "vee",
    "w": "doubleyou", "x": "ex", "y": "why", "z": "zed,zee",
}  # fmt: skip
SIGNS = {"%": "percent", "&": "and", "+": "plus"}
CURRENCIES = {"": "", "$": "dollar", "£": "pound", "€": "euro"}
SCALES = {"m": "million", "bn": "billion"}
OTHER_SPELLINGS = {
    "mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "st": "saint,street",
    "prof": "professor", "vs": "versus", "etc": "etcetera", "ok": "okay",
    # Weak forms, as they are in quick speech.
    "and": "an", "at": "a", "in": "an", "of": "a", "to": "ta", "with": "wi,if,iv",
}  # fmt: skip
normalize = TextSettings().normalize


class Form(NamedTuple):
    words: tuple[str, ...]
    """What the transcript gets."""
    spelling: str
    """What a recogniser would write, without spaces."""


def spoken_forms(written: str, language: str) -> list[list[Form]]:
    """For each part of it, the forms with the likeliest first.

    >>> [[" ".join(form.words) for form in part] for part in spoken_forms("1984-5%,", "en")][1:]
    [['five'], ['percent']]
    >>> [form.spelling for form in spoken_forms("UK.", "en")[0]]
    ['uk', 'youkay']
    """
    forms = []
    for part in (match[0] for match in PARTS.finditer(written)):
        if number := NUMBER.fullmatch(part):
            forms.append([_form(text) for text in _numbers(number, language) or [part]])
        elif part in SIGNS:
            forms.append([_form(SIGNS[part]) if language == "en" else Form((part,), part)])
        else:
            forms += [word_forms(w, language, part.isupper()) for w in normalize(part).split()]
    return forms


def word_forms(word: str, language: str, capitals: bool = False) -> list[Form]:
    bare = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    spellings = [word, bare]
    if language == "en":
        spellings += (LETTER_NAMES.get(word) or OTHER_SPELLINGS.get(word, word)).split(",")
        if capitals and len(word) <= 5:
            spellings.append("".join(LETTER_NAMES.get(c, c).split(",")[0] for c in word))
    return [Form((word,), spelling) for spelling in dict.fromkeys(spellings)]


def _form(text: str) -> Form:
    words = spaced(normalize(text)).split()
    return Form(tuple(words), "".join(words))


def _numbers(written: re.Match, language: str) -> list[str]:
    """In words, where those are known."""
    sign, digits, ending = written[1], written[2], (written[3] or "").lower()
    if language != "en":
        plain = digits.replace(".", "").replace(",", ".")
        return [] if sign or ending else _in_words(plain, language)
    if ending in ("st", "nd", "rd", "th"):
        return _in_words(digits.replace(",", ""), language, "ordinal")
    said = _in_words(digits, language, "year") if len(digits) == 4 and not sign else []
    said = _in_words(digits.replace(",", ""), language) + said
    said += [text.replace(" and ", " ") for text in said]
    said += [f"a{text[3:]}" for text in said if re.match("one (hun|tho|mil|bil)", text)]
    said += [f"oh {text}" for text in said if digits.startswith("0")]
    if ending.endswith("s"):
        return [re.sub("ys$", "ies", f"{text}s") for text in said[::-1]]
    unit = CURRENCIES[sign] + "s" * bool(sign and (digits != "1" or ending))
    return list(dict.fromkeys(f"{text} {SCALES.get(ending, '')} {unit}" for text in said))


def _in_words(digits: str, language: str, kind: str = "cardinal") -> list[str]:
    from num2words import num2words

    with suppress(Exception):  # each of its languages fails in its own ways
        if len(digits) <= MOST_DIGITS:
            return [
                num2words(float(digits) if "." in digits else int(digits), lang=language, to=kind)
            ]
    return []
