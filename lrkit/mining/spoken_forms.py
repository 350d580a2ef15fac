"""The ways in which a written word may be said: numbers, signs, letters and short forms."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

from lrkit.text.normalize import TextSettings
from lrkit.text.words import spaced

PARTS = re.compile(
    r"[$£€]?\d+(?:[.,]\d+)*(?:(?:st|nd|rd|th)\b)?|[%&+]|[^\d%&+]+?(?=[$£€]\d|[\d%&+]|$)", re.I
)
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
SIGNS = {"%": "percent", "&": "and", "+": "plus", "$": "dollars", "£": "pounds", "€": "euros"}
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
    for part in PARTS.findall(written):
        if any(map(str.isdecimal, part)):
            forms.append([_form(text) for text in _numbers(part, language)])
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


def _numbers(written: str, language: str) -> list[str]:
    """In words. Where those are unknown it stays in digits, which few aligners can spell."""
    from num2words import num2words

    sign, ordinal, english = SIGNS.get(written[0], ""), written[-1].isalpha(), language == "en"
    digits = re.sub(r"[^\d.,]", "", written).replace("," if english else ".", "").replace(",", ".")
    kinds = ["ordinal"] if ordinal else ["cardinal"] + ["year"] * (len(written) == 4 and not sign)
    said = []
    for kind in kinds if len(digits) <= MOST_DIGITS and (english or not sign) else ():
        with suppress(Exception):  # each of its languages fails in its own ways
            number = float(digits) if "." in digits else int(digits)
            said.append(f"{num2words(number, lang=language, to=kind)} {sign}")
    if english:
        said += [text.replace(" and ", " ") for text in said]
        said += [f"a{text[3:]}" for text in said if re.match("one (hun|tho|mil|bil)", text)]
    return list(dict.fromkeys(said)) or [written]
