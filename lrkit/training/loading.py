"""An epoch's batches. Each has its own seed, so it is the same whoever loads it, and whenever."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lrkit.core.jobs import available_cores
from lrkit.training import ranks
from lrkit.training.task import Task

MAX_LOADERS = 8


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
    workers = min(max(available_cores() // ranks.on_this_machine() - 1, 1), MAX_LOADERS) * ahead
    batches = _Batches(task, plans, seed)
    loader = DataLoader(batches, None, sampler=wanted, num_workers=workers, pin_memory=ahead)
    for number, batch in zip(wanted, loader, strict=True):
        torch.manual_seed(int(np.random.SeedSequence([*seed, number]).generate_state(1)[0]))
        yield batch
