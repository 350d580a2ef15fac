"""The processes of a run under `torchrun`. Alone, a process is the leader of a run of one."""

import atexit
import os
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lrkit.core.errors import LrkitError, UsageError
from lrkit.experiment.device import choose_device
from lrkit.models.padding import upload

PATIENCE = timedelta(hours=2)
"""For a process that is slow, as in opening a large corpus. One that dies is noticed at once."""


def join(device: str) -> None:
    """If `torchrun` started this process. Each takes the GPU of its number on its machine."""
    if dist.is_initialized() or "LOCAL_RANK" not in os.environ or _count("WORLD_SIZE") == 1:
        return
    if (chosen := choose_device(device)).type == "cuda":
        if chosen.index is not None or on_this_machine() > torch.cuda.device_count():
            raise UsageError(
                "under torchrun each process needs a GPU of its own, which --device cannot name; "
                f"there are {torch.cuda.device_count()} here, for {on_this_machine()} processes"
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
    store, rank, size = next(dist.rendezvous("env://", timeout=PATIENCE))
    store = dist.PrefixStore(_name_attempt(store, rank, size), store)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)
    atexit.register(dist.destroy_process_group)


def _name_attempt(store: dist.Store, rank: int, size: int) -> str:
    """After a restart, torchrun's store still has the addresses of the dead.

    Its count of restarts can differ between machines, so each process asks the leader, under a name
    that cannot have been answered before.
    """
    own, deadline = secrets.token_hex(8), time.monotonic() + PATIENCE.total_seconds()
    if rank:
        store.set(f"lrkit/asks/{rank}", own)
        attempt = store.get(f"lrkit/answer/{own}").decode()
        store.add(f"lrkit/answered/{attempt}", 1)
        return attempt
    while store.add(f"lrkit/answered/{own}", 0) < size - 1:
        if time.monotonic() > deadline:
            raise LrkitError(f"not all {size} processes of this run have started")
        for key in (f"lrkit/asks/{other}" for other in range(1, size)):
            if store.check([key]):
                store.set(f"lrkit/answer/{store.get(key).decode()}", own)
        time.sleep(0.05)
    return own


def _count(variable: str) -> int:
    return int(os.environ.get(variable, 1))


def on_this_machine() -> int:
    return _count("LOCAL_WORLD_SIZE")


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def number() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def leads() -> bool:
    """Whether this is the one process that writes and speaks."""
    return number() == 0


def share[T](items: Sequence[T]) -> Sequence[T]:
    return items[number() :: count()]


def gather[T](value: T) -> list[T]:
    """Every process's, in their order. All wait here for each other."""
    values: list[Any] = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def joined[T](own: Sequence[T]) -> list[T]:
    """The inverse of `share`."""
    shares = gather(own)
    return [shares[n % len(shares)][n // len(shares)] for n in range(sum(map(len, shares)))]


def totals(*values: float) -> list[float]:
    return [sum(column) for column in zip(*gather(values), strict=True)]


def summed(values: Tensor) -> Tensor:
    """Over all processes, in place. On a GPU, the host does not wait."""
    if count() > 1:
        dist.all_reduce(values)
    return values


def by_leader[T](work: Callable[[], T]) -> T:
    """The others wait, and get its result or its error."""
    outcome: Any = None
    try:
        outcome = work() if leads() else None
    except LrkitError as error:
        outcome = error
    if isinstance(outcome := gather(outcome)[0], LrkitError):
        raise outcome
    return outcome


def require_same(value: object, fault: str) -> None:
    if any(other != value for other in gather(value)):
        raise LrkitError(fault)


class SharedStatistics:
    """Gives each process's batch norm the statistics of all batches, as one process would have.

    A process sees only some batches, and so perhaps only some members of an ensemble. A batch takes
    a running statistic from x to kept * x + added, and these steps can be repeated anywhere.
    """

    def __init__(self, network: nn.Module):
        """Made before the batches of a step."""
        learning = (
            (module for module in network.modules() if module.training) if count() > 1 else ()
        )
        norms: list[Any] = [module for module in learning if isinstance(module, _BatchNorm)]
        self._counts = [norm.num_batches_tracked for norm in norms]
        self._buffers = [part for norm in norms for part in (norm.running_mean, norm.running_var)]
        self._steps = list[Tensor]()
        if norms:
            self._start = self._last = self._read()
            device = self._start[0].device
            self._decays = upload(torch.tensor([1 - norm.momentum for norm in norms]), device)
            self._sizes = upload(torch.tensor([2 * norm.num_features for norm in norms]), device)

    def _read(self) -> tuple[Tensor, Tensor]:
        return torch.cat(self._buffers), torch.stack(self._counts)

    def _kept(self, calls: Tensor) -> Tensor:
        return (self._decays**calls).repeat_interleave(self._sizes, output_size=len(self._last[0]))

    def note_batch(self) -> None:
        if self._buffers:
            (before, counted), self._last = self._last, self._read()
            calls = self._last[1] - counted
            self._steps.append(torch.cat([calls, self._last[0] - self._kept(calls) * before]))

    def exchange(self, batches: int) -> None:
        """Any that were noted beyond the step's `batches` only kept the processes in step."""
        if not self._buffers:
            return
        own = torch.stack(self._steps)
        shares = [torch.empty_like(own) for _ in range(count())]
        dist.all_gather(shares, own)
        values, counts = self._start
        for step in torch.stack(shares, 1).flatten(0, 1)[:batches]:
            calls, added = step[: len(counts)].long(), step[len(counts) :]
            values, counts = self._kept(calls) * values + added, counts + calls
        parts = *values.split([len(buffer) for buffer in self._buffers]), *counts
        for buffer, part in zip(self._buffers + self._counts, parts, strict=True):
            buffer.copy_(part)
