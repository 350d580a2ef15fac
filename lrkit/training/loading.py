"""Loading a task's batches, here or ahead of time in worker processes, with the same result."""

import io
import pickle
from collections.abc import Iterator, Sequence
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError
from lrkit.core.jobs import available_cores, become_worker
from lrkit.training import distributed
from lrkit.training.task import Task

USUAL_WORKERS = 4


class Loader:
    """Workers last for the whole run. Each plans every epoch too, so it is sent only numbers."""

    def __init__(self, task: Task, seed: int, device: torch.device, workers: int | None):
        if workers is None:  # on a CPU the cores are better spent on the network
            spare = available_cores() // distributed.on_this_machine() - 1
            workers = min(max(spare, 1), USUAL_WORKERS) if device.type == "cuda" else 0
        self._batches, self._seed, self._epoch = _Batches(task, seed), seed, 0
        self._wanted: list[tuple[int, int]] = []
        # A server that has imported torch once starts workers at once, and has no threads to copy.
        context = get_context("forkserver")
        context.set_forkserver_preload([__name__, type(task).__module__])
        self._loader = DataLoader(
            self._batches,
            batch_size=None,
            sampler=self._wanted,
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
            multiprocessing_context=context if workers else None,
            persistent_workers=workers > 0,
        )

    def plan(self, epoch: int) -> int:
        """Returns how many batches the epoch has."""
        self._epoch = epoch
        return len(self._batches.plans(epoch))

    def load(self, numbers: Sequence[int]) -> Iterator[Any]:
        """Torch's own generator, for dropout, is seeded for each batch as it is handed over."""
        self._wanted[:] = [(self._epoch, number) for number in numbers]
        for number, batch in zip(numbers, self._loader, strict=True):
            if isinstance(batch, LrkitError):
                raise batch
            seeds = np.random.SeedSequence([self._seed, self._epoch, number])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            yield batch


class _Batches(Dataset):
    def __init__(self, task: Task, seed: int):
        self._task, self._seed, self._epoch = task, seed, 0
        self._plans: Sequence[Any] = ()

    def plans(self, epoch: int) -> Sequence[Any]:
        if epoch != self._epoch:
            rng = np.random.default_rng([self._seed, epoch])
            self._epoch, self._plans = epoch, self._task.plan_epoch(epoch, rng)
        return self._plans

    def __getitem__(self, wanted: tuple[int, int]) -> Any:
        """An error is returned, as torch would bury its message in a traceback."""
        epoch, number = wanted
        rng = np.random.default_rng([self._seed, epoch, number + 1])
        try:
            return self._task.load(self.plans(epoch)[number], rng)
        except LrkitError as error:
            return error

    def __reduce__(self) -> tuple:
        """A worker gets the task without its weights."""
        _WithoutTensors(file := io.BytesIO()).dump(self._task)
        return _unpickled, (file.getvalue(), self._seed)


class _WithoutTensors(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return (torch.empty, (0,)) if isinstance(value, torch.Tensor) else NotImplemented


@in_bulk()
def _unpickled(task: bytes, seed: int) -> _Batches:
    return _Batches(pickle.loads(task), seed)


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(number: int) -> None:
    become_worker(available_cores())
