"""Failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Collection
from itertools import islice


class LrkitError(Exception):
    """Bad input or a missing prerequisite. The message names the file and the cause."""


class UsageError(LrkitError):
    """A wrong call, such as an unknown setting."""


class MediaError(LrkitError):
    """One recording cannot be used. Work on the others goes on."""


def some(names: Collection[str], most: int = 3) -> str:
    """Name a few of many things in a message.

    >>> some(["a", "b", "c", "d", "e"])
    'a, b, c and 2 more'
    """
    shown = ", ".join(islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
