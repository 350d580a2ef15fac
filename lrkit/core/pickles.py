"""Reading other toolkits' pickles as data: nothing that they name is imported or called."""

import pickle
from collections.abc import Callable
from typing import IO, Any


class Inert:
    """Stands in for a function or a class, and only keeps its arguments and its state."""

    state: Any = None

    def __init__(self, *arguments: Any, **named: Any):
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> Inert:
        return self

    __setitem__ = append = extend = add = __call__


class DataUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], stand_in: Callable[[str], Any]):
        """`stand_in` gives what takes the place of a name, such as `numpy.dtype`."""
        super().__init__(file, encoding="latin1")
        self._stand_in = stand_in

    def find_class(self, module: str, name: str) -> Any:
        return self._stand_in(f"{module}.{name}")
