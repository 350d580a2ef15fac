"""What the trainer needs from a task, and the loading of its batches."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lrkit.core.jobs import available_cores
from lrkit.training import distributed

MAX_LOADERS = 8


class DevFigures(NamedTuple):
    loss: float
    error: float
    """In percent."""


class Task(Protocol):
    @property
    def network(self) -> nn.Module: ...

    def plan_epoch(self, epoch: int, rng: np.random.Generator) -> Sequence[Any]:
        """A light description of each batch. All randomness comes from `rng`."""

    def load(self, plan: Any, rng: np.random.Generator) -> Any:
        """Read one batch and draw its changes, as a named tuple of CPU tensors and plain values."""

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Weighted losses by name. Their sum is minimised."""

    def evaluate(self) -> DevFigures:
        """Each process takes its `distributed.share` of the dev set, and all give one result."""


class _Batches(Dataset):
    def __init__(self, task: Task, plans: Sequence[Any], seed: list[int]):
        self._task, self._plans, self._seed = task, plans, seed

    def __getitem__(self, number: int) -> Any:
        rng = np.random.default_rng([*self._seed, number + 1])
        return self._task.load(self._plans[number], rng)


def load_batches(
    task: Task, plans: Sequence[Any], wanted: Sequence[int], seed: list[int], device: torch.device
) -> Iterator[Any]:
    """Torch's own generator, for dropout, is seeded for each batch as it is handed over."""
    # On a CPU the cores are better spent on the network than on loading ahead.
    ahead = device.type == "cuda"
    workers = (
        min(max(available_cores() // distributed.on_this_machine() - 1, 1), MAX_LOADERS) * ahead
    )
    batches = _Batches(task, plans, seed)
    loader = DataLoader(batches, None, sampler=wanted, num_workers=workers, pin_memory=ahead)
    for number, batch in zip(wanted, loader, strict=True):
        torch.manual_seed(int(np.random.SeedSequence([*seed, number]).generate_state(1)[0]))
        yield batch
