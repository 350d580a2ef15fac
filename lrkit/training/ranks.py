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
from torch import nn

from lrkit.core.errors import LrkitError, UsageError
from lrkit.experiment.device import choose_device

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


def take_leaders_statistics(network: nn.Module) -> None:
    """Each process's batch norm has seen other batches."""
    for buffer in network.buffers() if count() > 1 else ():
        dist.broadcast(buffer, 0)
