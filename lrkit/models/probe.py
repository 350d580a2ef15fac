"""Looking inside a network: parts show their attention weights to whoever is watching."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_seen: ContextVar[dict[str, list[Tensor]] | None] = ContextVar("seen", default=None)


@contextmanager
def watch() -> Iterator[dict[str, list[Tensor]]]:
    """Yields what the block's networks show, by name and in order."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    token = _seen.set(seen)
    try:
        yield seen
    finally:
        _seen.reset(token)


def show(name: str, weights: Callable[[], Tensor]) -> None:
    """`weights` is called only if someone is watching."""
    if (seen := _seen.get()) is not None:
        seen[name].append(weights().detach())
