"""Characters that word processors and web pages put in text, where nobody sees them."""

import re

INVISIBLE = re.compile(
    "[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
    "|(?<![\u0590-\U0010ffff])[\u200c\u200d](?![\u0590-\U0010ffff])"
)
"""Soft hyphens, zero-width spaces and direction marks. Joiners are spelling in Persian and Indic
scripts, so they count only among Latin, Greek or Cyrillic letters."""


def visible(text: str) -> str:
    return text if text.isascii() else INVISIBLE.sub("", text)
