"""Turning users' file names into the keys of tables."""

import os
import unicodedata
from collections.abc import Mapping


def as_key(name: str) -> str:
    """With nothing that sorts before the hyphen after a speaker, as Kaldi needs.

    >>> as_key("Anna-Marie/take (2)"), as_key("नमस्ते")
    ('Anna_Marie_take__2_', 'नमस्ते')
    """
    letters = unicodedata.normalize("NFC", name)
    return "".join(c if unicodedata.category(c)[0] in "LMN" else "_" for c in letters)


def rejection_rows(rejected: Mapping[str, str]) -> dict[str, str]:
    """As a table's rows, whose keys have no spaces."""

    def escaped(text: str, special: str) -> str:
        plain = (c if c.isprintable() and c not in special else _percent(c) for c in text)
        return "".join(plain)

    return {escaped(name, " %"): escaped(reason, "") for name, reason in rejected.items()}


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in os.fsencode(character))
