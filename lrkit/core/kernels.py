"""Functions that numba compiles on their first use, and keeps on disk."""

from collections.abc import Callable
from functools import cache
from typing import cast

from numba import njit
from numba.core import event

from lrkit.core.log import log


def kernel[Function: Callable](function: Function) -> Function:
    return cast(Function, njit(function, cache=True))


def inlined_kernel[Function: Callable](function: Function) -> Function:
    return cast(Function, njit(function, cache=True, inline="always"))


class _Announcer(event.Listener):
    """Numba sends no event for what it finds on disk."""

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("lrkit."):
            _announce()

    def on_end(self, compiling: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    log.info("compiling the search for this machine: up to 20 s, once after an install or upgrade")


event.register("numba:compile", _Announcer())
