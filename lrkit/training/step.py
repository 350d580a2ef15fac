"""One change of the weights, from the batches of all processes, with some parts frozen."""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lrkit.core.errors import UsageError
from lrkit.experiment.device import arithmetic_type, to_device
from lrkit.experiment.settings import TrainingSettings
from lrkit.training import distributed
from lrkit.training.optimizer import Optimizer
from lrkit.training.recompute import checkpoint_activations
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


class Outcome(NamedTuple):
    """Of a step, which a GPU may not have finished yet."""

    batches: int
    names: list[str]
    sums: Tensor
    """Of each loss, over the batches of all processes. NaN if the step was skipped."""

    def losses(self) -> dict[str, float]:
        """Waits for the step. Empty if a loss or a gradient was not finite."""
        sums = self.sums.tolist()
        return {} if math.isnan(sum(sums)) else dict(zip(self.names, sums, strict=True))


class _Losses(nn.Module):
    def __init__(self, task: Task):
        super().__init__()
        self.network, self._task = task.network, task
        if task.leaves_weights_out:  # DDP would complain of a batch that leaves none out
            self.spare = nn.Parameter(next(task.network.parameters()).new_zeros(1))

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return self._task.losses(batch)


class _Buffers:
    """Batch norm takes a bad batch into its statistics before anyone knows that it is bad."""

    def __init__(self, network: nn.Module):
        self._by_type = defaultdict(list)
        for buffer in network.buffers():
            self._by_type[buffer.dtype].append(buffer.view(-1))

    def read(self) -> list[Tensor]:
        return [torch.cat(buffers) for buffers in self._by_type.values()]

    def restore_unless(self, keep: Tensor, before: list[Tensor]) -> None:
        for buffers, now, then in zip(self._by_type.values(), self.read(), before, strict=True):
            sizes = [len(buffer) for buffer in buffers]
            torch.split_with_sizes_copy(now.where(keep, then), sizes, out=buffers)


class TrainStep:
    """Nothing here waits for a GPU, so the host can prepare one step while it runs the last."""

    def __init__(self, task: Task, settings: TrainingSettings, device: torch.device):
        self._task, self._device, self._network = task, device, task.network.to(device)
        self.optimizer = Optimizer(self._network, settings.optimizer)
        self._weights, self._buffers = list(self._network.parameters()), _Buffers(self._network)
        self._clip_norm = settings.optimizer.clip_norm
        self._type = arithmetic_type(device, settings.precision)
        self.scaler = torch.GradScaler(device.type, enabled=self._type == torch.float16)
        self._losses: nn.Module = _Losses(task)
        self._frozen: Sequence[str] | None = None
        if settings.activation_checkpointing:
            checkpoint_activations(self._network)
        for name, module in self._network.named_modules() if settings.compile else ():
            if COMPILED.search(name):
                module.compile(dynamic=True)

    def begin_epoch(self, frozen: Sequence[str]) -> None:
        _train_all_but(self._network, frozen)
        if distributed.count() > 1 and frozen != self._frozen:
            self._losses = _Losses(self._task)  # the old wrapper lets go of the weights first
            # It takes the strides of a dimension of size 1 for a difference.
            warnings.filterwarnings("ignore", "Grad strides do not match")
            self._losses = DistributedDataParallel(
                self._losses,
                find_unused_parameters=self._task.leaves_weights_out,
                forward_sync_buffers=False,
            )
        self._frozen = frozen

    def autocast(self) -> AbstractContextManager:
        mixed = self._type != torch.float32
        return torch.autocast(self._device.type, self._type) if mixed else nullcontext()

    def step(self, batches: range, loaded: Iterable[Any]) -> Outcome:
        """Takes this process's `micro_batches` from `loaded`."""
        for weight in self._weights:
            weight.grad = None
        own, before = micro_batches(batches), self._buffers.read()
        shared, found = distributed.SharedStatistics(self._network), []
        for number, (micro, batch) in enumerate(zip(own, loaded, strict=False), 1):
            names, losses = self._backward(batch, micro.weight, last=number == len(own))
            found.append(losses * bool(micro.weight))
            shared.note_batch()
        # The scaler refuses an optimiser whose weights are all frozen.
        for part in filter(_has_gradients, self.optimizer.parts):
            self.scaler.unscale_(part)
        norm = nn.utils.clip_grad_norm_(self._weights, self._clip_norm)
        sums = distributed.summed(torch.stack(found).sum(0))
        shared.exchange(len(batches))
        finite = (norm + sums.sum()).isfinite()
        self.optimizer.step(skip=(~finite).float())
        self._buffers.restore_unless(finite, before)
        self.scaler.update()
        return Outcome(len(batches), names, sums.where(finite, math.nan))

    def _backward(self, batch: Any, weight: float, last: bool) -> tuple[list[str], Tensor]:
        """The losses and their names. Gradients are exchanged once, after the last batch."""
        wrapper = self._losses
        waits = isinstance(wrapper, DistributedDataParallel) and not last
        with wrapper.no_sync() if waits else nullcontext():  # type: ignore[operator]
            with self.autocast():
                named = wrapper(to_device(batch, self._device))
            losses = torch.stack([loss.float() for loss in named.values()])
            self.scaler.scale(weight * losses.sum()).backward()
        return list(named), losses.detach()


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
