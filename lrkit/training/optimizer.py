"""Optimisers, the learning rate, and when a phase ends."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

import torch
from torch import Tensor, nn

from lrkit.experiment.settings import OptimizerSettings, Patience, Phase, TrainingSettings
from lrkit.training.monitor import History


class Optimizer:
    """SGD or AdamW; with `muon`, Muon for the hidden layers' matrices and AdamW for the rest."""

    def __init__(self, network: nn.Module, settings: OptimizerSettings):
        matrices = _hidden_matrices(network, settings.recurrent) if settings.kind == "muon" else []
        taken = set(map(id, matrices))
        rest = [p for p in network.parameters() if id(p) not in taken]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.SGD(groups, fused=True)
            if settings.kind == "sgd"
            else torch.optim.AdamW(groups, betas=settings.betas, fused=True)
        ]
        if matrices:
            self.parts.append(Muon(matrices, settings.weight_decay))

    def set_learning_rate(self, learning_rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = learning_rate

    def step(self, skip: Tensor) -> None:
        """If `skip` is 1, nothing changes. It stays on the device, so the host does not wait."""
        for part in self.parts:
            part.found_inf = skip  # type: ignore[attr-defined]  # as torch's GradScaler does
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{parameter}.{name}": value
            for number, part in enumerate(self.parts)
            for parameter, values in part.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for number, part in enumerate(self.parts):
            parameters = [p for group in part.param_groups for p in group["params"]]
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in tensors.items():
                owner, index, name = key.split(".")
                if int(owner) == number:
                    parameter = parameters[int(index)]
                    # Files hold contiguous tensors, but fused kernels need the parameter's layout.
                    same = value.shape == parameter.shape
                    state[int(index)][name] = (
                        torch.empty_like(parameter).copy_(value) if same else value
                    )
            part.load_state_dict(part.state_dict() | {"state": state})


def _hidden_matrices(network: nn.Module, recurrent: bool) -> list[Tensor]:
    """The weights of linear and full convolution layers, but for those that are named `output`."""
    kinds: tuple[type[nn.Module], ...] = nn.Linear, nn.Conv2d, nn.Conv3d
    kinds += (nn.RNNBase, nn.RNNCellBase) if recurrent else ()
    return [
        weight
        for name, module in network.named_modules()
        if isinstance(module, kinds)
        and getattr(module, "groups", 1) == 1
        and not name.endswith("output")
        for weight in module.parameters()
        if weight.ndim > 1
    ]


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al., 2024), scaled to AdamW's learning rate.

    torch's own takes no convolutions and computes in bfloat16, which most CPUs only emulate.
    """

    MOMENTUM = 0.9
    found_inf = torch.zeros(())

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float):
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape, skips, taken = defaultdict(list), self.found_inf.bool(), 1 - self.found_inf
        renewed, kept = (1 - self.MOMENTUM) * taken, 1 - group["lr"] * group["weight_decay"] * taken
        for weight in group["params"]:
            if weight.grad is not None:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad.masked_fill_(skips, 0), renewed)
                update = weight.grad.lerp(state["momentum"], self.MOMENTUM).flatten(1)
                tall = update.shape[0] > update.shape[1]
                update = update.T if tall else update
                by_shape[update.shape].append((weight, update, tall))
        for (_, columns), alike in by_shape.items():
            updates = orthogonalise(torch.stack([update for _, update, _ in alike])) * taken
            for (weight, _, tall), update in zip(alike, updates, strict=True):
                weight.mul_(kept)
                update = (update.T if tall else update).reshape(weight.shape)
                weight.add_(update, alpha=-group["lr"] * 0.2 * columns**0.5)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of (count, rows, columns >= rows) towards 1, by Newton-Schulz."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Schedule:
    """Of one epoch, given the epochs that are over."""

    def __init__(self, settings: TrainingSettings, epoch: int, history: History):
        self._settings, self._epoch = settings, epoch
        self.name, self.epochs = settings.phase_at(epoch)
        self.phase = settings.phases[self.name] if settings.phases else Phase()
        self._cuts = sum(self._waits(settings.optimizer.plateau, history))

    def learning_rate(self, done: float) -> float:
        """When the share `done` of this epoch is over."""
        optimizer, plateau = self._settings.optimizer, self._settings.optimizer.plateau
        progress = (self._epoch - 1 + done) / self._settings.epochs
        peak = optimizer.learning_rate * self.phase.rate
        if progress < optimizer.warmup:
            return progress / optimizer.warmup * peak
        if optimizer.schedule == "plateau":
            return max(peak * plateau.factor**self._cuts, min(plateau.floor, peak))
        if optimizer.schedule == "halving":
            return peak / 2 ** ((self._epoch - 1) // optimizer.halving_epochs)
        left = (1 - progress) / (1 - optimizer.warmup)
        shares = {"linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2, "constant": 1}
        return shares[optimizer.schedule] * peak

    def next_epoch(self, history: History) -> int:
        """`history` ends with this epoch."""
        stop, this_phase = self._settings.stop, [r for r in history if r["epoch"] in self.epochs]
        return self.epochs.stop if stop and any(self._waits(stop, this_phase)) else self._epoch + 1

    def _waits(self, patience: Patience, history: History) -> Iterator[int]:
        """How often the patience ran out in each epoch. Only losses of one phase are compared."""
        settings = self._settings
        settled = (row for row in history if row["epoch"] >= settings.settled_epoch)
        for _, rows in groupby(settled, lambda row: settings.phase_at(int(row["epoch"]))):
            best, waited = math.inf, 0
            for row in rows:
                parts = (value for name, value in row.items() if name.startswith("train/"))
                loss = row["dev/loss"] if patience.watch == "dev" else sum(parts)
                waited += int(row["steps"]) if patience.unit == "steps" else 1
                if loss < best:
                    best, waited = loss, 0
                times, waited = divmod(waited, patience.after)
                yield times
