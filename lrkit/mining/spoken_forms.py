"""The ways in which a written word may be said: numbers, signs, letters and short forms."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

from lrkit.text.normalize import TextSettings, spaced

NUMBER = re.compile(r"([$£€]?)(\d+(?:[.,]\d+)*)(?:(st|nd|rd|th|'?s|m|bn)\b)?", re.IGNORECASE)
PARTS = re.compile(rf"{NUMBER.pattern}|[%&+]|[^\d%&+]+?(?=[$£€]\d|[\d%&+]|$)", re.IGNORECASE)
MOST_DIGITS = 15
# How an English recogniser tends to spell them.
LETTER_NAMES = dict(
    zip(
        "abcdefghijklmnopqrstuvwxyz",
        [
            "ay",
            "be,bee",
            "see",
            "de,dee",
            "ee",
            "ef",
            "ge,gee",
            "aitch",
            "eye",
            "jay",
            "kay",
            "el",
            "em",
            "en",
            "oh",
            "pe,pea",
            "cue",
            "are",
            "es",
            "tea",
            "you",
            "vee",
            "doubleyou",
            "ex",
            "why",
            "zed,zee",
        ],
        strict=True,
    )
)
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
