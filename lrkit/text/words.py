"""Counting words, also in scripts without spaces, where each character counts as one."""

import re
from collections import Counter
from collections.abc import Iterable

UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
"""Chinese and Japanese."""
CHARACTER, RUN = re.compile(f"([{UNSPACED}])"), re.compile(f"[{UNSPACED}]+")
LONGEST_MEAN_WORD = 3


def spaced(text: str) -> str:
    """
    >>> spaced("看BBC新闻").split()
    ['看', 'BBC', '新', '闻']
    """
    return text if text.isascii() else CHARACTER.sub(r" \1 ", text)


def is_unsegmented(sentences: Iterable[str]) -> bool:
    """Whether it has such characters, in runs too long to be words.

    >>> is_unsegmented(["今天各地天气晴好"]), is_unsegmented(["今天 各地 天气 晴好", "fine"])
    (True, False)
    """
    runs = [len(run) for text in sentences if not text.isascii() for run in RUN.findall(text)]
    return sum(runs) > LONGEST_MEAN_WORD * len(runs)


def is_mostly_unspaced(sentences: Iterable[str]) -> bool:
    text = "".join("".join(sentences).split())
    return not text.isascii() and 2 * sum(map(len, RUN.findall(text))) > len(text)


def commonest_words(sentences: Iterable[str], count: int = 100) -> list[str]:
    counts = Counter(word for sentence in sentences for word in sentence.split())
    return [word for word, _ in counts.most_common(count)]
