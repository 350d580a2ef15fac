"""One change of the weights, from the batches of all processes, with some parts frozen."""

import math
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lrkit.core.errors import UsageError
from lrkit.experiment.device import to_device
from lrkit.experiment.settings import TrainingSettings
from lrkit.training import distributed
from lrkit.training.optimizer import Optimizer
from lrkit.training.task import Task

COMPILED = re.compile(r"\bfrontend\.trunk$|encoder\.blocks\.\d+\.(attention|\w*feed_forward)$")
"""Elsewhere a mask's values break the graph, or a convolution over time fixes the length."""


class MicroBatch(NamedTuple):
    """A process's work on one batch."""

    batch: int
    """Its number in the epoch."""
    weight: float
    """0 where the epoch has too few batches left, and this only keeps the processes in step."""


def batches_per_step(settings: TrainingSettings) -> int:
    """Every process takes equally many."""
    return math.ceil(settings.batches_per_step / distributed.count()) * distributed.count()


def micro_batches(batches: range) -> list[MicroBatch]:
    """This process's, in a step with these batches."""
    own = [
        MicroBatch(batch, distributed.count() / len(batches))
        for batch in distributed.share(batches)
    ]
    return own + [MicroBatch(batches[0], 0)] * (
        math.ceil(len(batches) / distributed.count()) - len(own)
    )


def _has_gradients(optimizer: torch.optim.Optimizer) -> bool:
    return any(p.grad is not None for group in optimizer.param_groups for p in group["params"])


class _Losses(nn.Module):
    def __init__(self, task: Task):
        super().__init__()
        self.network, self._task = task.network, task
        # DDP is told to look for unused weights, and complains of a batch that leaves none.
        self.spare = nn.Parameter(next(task.network.parameters()).new_zeros(1))

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return self._task.losses(batch)


class TrainStep:
    def __init__(self, task: Task, settings: TrainingSettings, device: torch.device):
        self._task, self._device, self._network = task, device, task.network.to(device)
        self.optimizer = Optimizer(self._network, settings.optimizer)
        self._clip_norm, self._mixed = settings.optimizer.clip_norm, device.type == "cuda"
        native_bfloat = not self._mixed or torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = torch.bfloat16 if native_bfloat else torch.float16
        self.scaler = torch.GradScaler(device.type, enabled=not native_bfloat)
        self._losses: nn.Module = _Losses(task)
        self._frozen: Sequence[str] | None = None
        for name, module in self._network.named_modules() if settings.compile else ():
            if COMPILED.search(name):
                module.compile(dynamic=True)

    def begin_epoch(self, frozen: Sequence[str]) -> None:
        _train_all_but(self._network, frozen)
        if distributed.count() > 1 and frozen != self._frozen:
            self._losses = _Losses(self._task)  # the old wrapper lets go of the weights first
            # It takes the strides of a dimension of size 1 for a difference.
            warnings.filterwarnings("ignore", "Grad strides do not match")
            # Ensembles, phases and modalities all leave some weights out of a batch.
            self._losses = DistributedDataParallel(
                self._losses, find_unused_parameters=True, forward_sync_buffers=False
            )
        self._frozen = frozen

    def step(self, own: Sequence[MicroBatch], loaded: Iterable[Any]) -> list[dict[str, float]]:
        """The losses of all processes' batches; none if a loss or a gradient is not finite."""
        self._network.zero_grad()
        statistics = [buffer.clone() for buffer in self._network.buffers()]
        shared, found = distributed.SharedStatistics(self._network), []
        for number, (micro, batch) in enumerate(zip(own, loaded, strict=False), 1):
            found.append(self._backward(batch, micro.weight, last=number == len(own)))
            shared.note_batch()
        # The scaler refuses an optimiser whose weights are all frozen.
        learning = [part for part in self.optimizer.parts if _has_gradients(part)]
        for part in learning:
            self.scaler.unscale_(part)
        norm = nn.utils.clip_grad_norm_(self._network.parameters(), self._clip_norm, foreach=True)
        losses = distributed.joined([
            {name: loss.item() for name, loss in named.items()}
            for micro, named in zip(own, found, strict=True)
            if micro.weight
        ])  # fmt: skip
        shared.exchange(len(losses))
        if math.isfinite(norm.item() + sum(sum(named.values()) for named in losses)):
            for part in learning:
                self.scaler.step(part)
        else:  # batch norm has already taken the bad batch into its statistics
            losses = []
            for buffer, before in zip(self._network.buffers(), statistics, strict=True):
                buffer.copy_(before)
        self.scaler.update()
        return losses

    def _backward(self, batch: Any, weight: float, last: bool) -> dict[str, Tensor]:
        """Gradients are exchanged once, after the last batch."""
        wrapper = self._losses
        waits = isinstance(wrapper, DistributedDataParallel) and not last
        with wrapper.no_sync() if waits else nullcontext():  # type: ignore[operator]
            with torch.autocast(self._device.type, self._half, enabled=self._mixed):
                losses = wrapper(to_device(batch, self._device))
            self.scaler.scale(weight * torch.stack(list(losses.values())).sum()).backward()
        return {name: loss.detach() for name, loss in losses.items()}


def _find_parts(network: nn.Module, part: str) -> list[nn.Module]:
    """The outermost modules whose dotted names end so, as in `frontend` or `encoder.blocks.0`."""
    found = {name: m for name, m in network.named_modules() if f".{name}".endswith(f".{part}")}
    depth = min((name.count(".") for name in found), default=0)
    return [module for name, module in found.items() if name.count(".") == depth]


def check_parts(network: nn.Module, parts: Collection[str]) -> None:
    for part in parts:
        if not _find_parts(network, part):
            raise UsageError(f"freeze: the network has no part '{part}'")
    _train_all_but(network, parts)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UsageError(f"freeze: with {', '.join(parts)} frozen, nothing is left to train")


def _train_all_but(network: nn.Module, parts: Collection[str]) -> None:
    """A frozen part also keeps its batch-norm statistics, and has no dropout."""
    network.train().requires_grad_(True)
    for part in parts:
        for module in _find_parts(network, part):
            module.eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.RNNBase):
            module.train()  # in evaluation mode, cuDNN passes no gradient to the layers below
