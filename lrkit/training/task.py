"""What the trainer needs from a task."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn


class DevFigures(NamedTuple):
    loss: float
    error: float
    """In percent."""


class Task(Protocol):
    leaves_weights_out: bool
    """Whether a batch may give some weights no gradient, which DDP must then look for."""

    @property
    def network(self) -> nn.Module: ...

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> Sequence[Any]:
        """A light description of each batch. All randomness comes from `rng`.

        Then each loading worker does the same, on a copy of the task that has no weights.
        """

    def load(self, plan: Any, rng: np.random.Generator) -> Any:
        """Read one batch and draw its changes, as a named tuple of CPU tensors and plain values."""

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Weighted losses by name. Their sum is minimised."""

    def evaluate(self) -> DevFigures:
        """Each process takes its `distributed.share` of the dev set, and all give one result."""
