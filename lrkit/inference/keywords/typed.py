"""Keywords as users type them."""

from collections.abc import Sequence

from lrkit.core.errors import UsageError
from lrkit.text.lists import several_entries
from lrkit.text.normalize import TextSettings

MAX_KEYWORDS, MAX_LETTERS = 100_000, 200


def written_keywords(keywords: Sequence[str], rule: TextSettings) -> dict[str, str]:
    """Each different one as a model spells it, with how it was first typed.

    >>> written_keywords(["Blue", "set  red,", "BLUE"], TextSettings())
    {'blue': 'Blue', 'set red': 'set red,'}
    """
    keywords = [keywords] if isinstance(keywords, str) else keywords
    if not 0 < len(keywords) <= MAX_KEYWORDS:
        raise UsageError(f"give from 1 to {MAX_KEYWORDS:,} keywords, not {len(keywords):,}")
    typed: dict[str, str] = {}
    for keyword in keywords:
        if not (written := rule.normalize(keyword)):
            cause = "has no letters" if keyword.strip() else "is empty"
            raise UsageError(f"the keyword {keyword!r} {cause}")
        if several := several_entries(keyword):
            raise UsageError(f"{several}; repeat --keyword for each, or leave it out of a phrase")
        if len(written) > MAX_LETTERS:
            raise UsageError(f"the keyword '{keyword[:20]}…' is over {MAX_LETTERS} letters long")
        typed.setdefault(written, " ".join(keyword.split()))
    return typed
