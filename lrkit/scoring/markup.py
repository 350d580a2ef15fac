"""sclite's notation for alternatives, `{ um / uh / @ }`, and optional words, `(uh)`."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from lrkit.core.errors import LrkitError

Markup = Literal["all", "alternatives", "none"]
"""Which notation is read as such. The rest is literal."""

MAX_DEPTH = 20
SIGNS = re.compile(r"[{(@]")
OUTSIDE_BRACES, INSIDE_BRACES = re.compile(r"\{|\S+"), re.compile(r"[{/}]|[^\s{/}]+")


class Skippable(NamedTuple):
    word: str


class Choice(NamedTuple):
    alternatives: list[list[Item]]


Item = str | Skippable | Choice | None
"""None is `@`, no word."""
Transcript = str | list[Item]
"""A string is literal."""


def parse(text: str, markup: Markup) -> Transcript:
    """
    >>> parse("a (uh) { b / @ }", "all")
    ['a', Skippable(word='uh'), Choice(alternatives=[['b'], [None]])]
    >>> parse("a{b} (uh)", "alternatives")
    'a{b} (uh)'
    """
    if markup == "none" or not SIGNS.search(text):
        return text
    unclosed, position = [Choice([[]])], 0
    while found := (INSIDE_BRACES if unclosed[1:] else OUTSIDE_BRACES).search(text, position):
        token, position, (alternatives,) = found[0], found.end(), unclosed[-1]
        if token == "{":
            if len(unclosed) > MAX_DEPTH:
                raise LrkitError(f"braces are nested more than {MAX_DEPTH} deep")
            unclosed.append(Choice([[]]))
            alternatives[-1].append(unclosed[-1])
        elif token not in ("/", "}") or not unclosed[1:]:
            alternatives[-1].append(parse_word(token, markup))
        elif not alternatives[-1]:
            raise LrkitError("an alternative is empty; write @ for no word")
        elif token == "/":
            alternatives.append([])
        else:
            unclosed.pop()
    if unclosed[1:]:
        raise LrkitError("a { is not closed; if it is part of the text, give --markup none")
    return simplest(unclosed[0].alternatives[0])


def parse_word(word: str, markup: Markup) -> Item:
    if markup == "all" and len(word) > 2 and word[0] == "(" and word[-1] == ")":
        return Skippable(word[1:-1])
    return None if word == "@" and markup != "none" else word


def simplest(items: list[Item]) -> Transcript:
    """Literal text where that says the same, because it aligns faster."""
    words = [item for item in items if isinstance(item, str)]
    return " ".join(words) if len(words) == len(items) else items


def all_text(transcript: Transcript) -> Iterator[str]:
    """Of every alternative, without the notation."""
    for item in [transcript] if isinstance(transcript, str) else transcript:
        if isinstance(item, Choice):
            for alternative in item.alternatives:
                yield from all_text(alternative)
        elif item:
            yield item.word if isinstance(item, Skippable) else item
