"""The learning rate, and when a phase ends. Both follow from the history, so resuming is exact."""

import math
from collections.abc import Iterator
from itertools import groupby

from lrkit.experiment.training_settings import Patience, Phase, TrainingSettings
from lrkit.training.monitor import History


class Schedule:
    """Of one epoch, given the epochs that are over."""

    def __init__(self, settings: TrainingSettings, epoch: int, history: History):
        self._settings, self._epoch = settings, epoch
        self.name, self.epochs = settings.phase_at(epoch)
        self.phase = settings.phases[self.name] if settings.phases else Phase()
        self._cuts = sum(self._waits(settings.optimizer.plateau, history))

    def rate(self, done: float) -> float:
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
