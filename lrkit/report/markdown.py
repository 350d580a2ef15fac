"""Writing Markdown."""

import re
from collections.abc import Iterable, Sequence


def literal(text: str) -> str:
    """A code span, in which nothing is markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    text = " ".join(text.replace("|", r"\|").split())
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
