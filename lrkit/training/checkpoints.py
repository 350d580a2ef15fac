"""What is kept while training runs: the state to resume from, and the best epochs' weights."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from lrkit.core.errors import LrkitError
from lrkit.experiment.weights import load_into, read_tensors, write_tensors
from lrkit.training.optimizer import Optimizer


@dataclass
class Position:
    """Where training stands. Random draws follow from it, so no generator's state is stored."""

    epoch: int = 1
    step: int = 0
    """Batches done in this epoch."""
    updates: int = 0
    """How many of them changed the weights."""
    loss_sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    scaler: dict[str, float] = field(default_factory=dict)

    def advance(self, batches: int, losses: dict[str, float]) -> None:
        """`losses` are summed over the batches of a step. None are given if it was skipped."""
        self.step, self.updates = self.step + batches, self.updates + batches * bool(losses)
        for name, value in losses.items():
            self.loss_sums[name] = self.loss_sums.get(name, 0) + value


class Checkpoints:
    def __init__(self, directory: Path, network: nn.Module, optimizer: Optimizer, origin: str):
        self._directory, self._network, self._optimizer = directory, network, optimizer
        self._last, self._origin = directory / "last.safetensors", origin

    def save(self, position: Position) -> None:
        parts = {"network": self._network.state_dict(), "optimizer": self._optimizer.state()}
        tensors = {f"{part}/{name}": parts[part][name] for part in parts for name in parts[part]}
        notes = {"position": json.dumps(asdict(position)), "origin": self._origin}
        write_tensors(self._last, tensors, notes)

    def resume(self) -> Position:
        if not self._last.exists():
            return Position()
        tensors, notes = self._read(self._last, "position")
        parts: dict[str, dict[str, Tensor]] = {"network": {}, "optimizer": {}}
        for key, tensor in tensors.items():
            part, name = key.split("/")
            parts[part][name] = tensor
        load_into(self._network, parts["network"], self._last)
        self._optimizer.restore(parts["optimizer"])
        return Position(**json.loads(notes["position"]))

    def save_epoch(self, epoch: int) -> None:
        write_tensors(self._epoch_file(epoch), self._network.state_dict(), {"origin": self._origin})

    def keep_only(self, epochs: Collection[int]) -> None:
        for path in set(self._directory.glob("epoch*")) - set(map(self._epoch_file, epochs)):
            path.unlink()

    def load_average(self, epochs: Collection[int]) -> None:
        sums: dict[str, Tensor] = {}
        for epoch in epochs:
            for name, tensor in self._read(self._epoch_file(epoch))[0].items():
                sums[name] = sums.get(name, 0) + tensor.to(torch.float64)
        average = {name: total / len(epochs) for name, total in sums.items()}
        load_into(self._network, average, self._directory)

    def _read(self, path: Path, *needed: str) -> tuple[dict[str, Tensor], dict[str, str]]:
        try:
            tensors, notes = read_tensors(path)
            if notes.get("origin") != self._origin or not notes.keys() >= {*needed}:
                raise LrkitError(f"{path}: not a checkpoint of this run")
        except LrkitError as error:
            raise LrkitError(f"{error}; to train afresh, delete {self._directory}") from None
        return tensors, notes

    def _epoch_file(self, epoch: int) -> Path:
        return self._directory / f"epoch{epoch}.safetensors"
