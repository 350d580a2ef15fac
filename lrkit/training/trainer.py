"""The one training loop."""

import math
import time
from pathlib import Path
from typing import Any

import torch

from lrkit.core.errors import LrkitError
from lrkit.core.log import log, progress
from lrkit.experiment.model_dir import CHECKPOINTS
from lrkit.experiment.settings import TrainingSettings
from lrkit.training import distributed
from lrkit.training.checkpoints import Checkpoints, Position
from lrkit.training.loading import Loader
from lrkit.training.monitor import Monitor
from lrkit.training.optimizer import Schedule
from lrkit.training.step import Outcome, TrainStep, batches_per_step, micro_batches
from lrkit.training.task import DevFigures, Task


class Trainer:
    """Trains a task's network, resuming from `directory`, and leaves the chosen weights in it."""

    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        directory: Path,
        device: torch.device,
        seed: int,
        origin: str,
    ):
        """`origin` names what the run learns from, so that no other's checkpoint is taken."""
        self._task, self._settings, self._directory = task, settings, directory
        self._device, self._seed, self._train_step = device, seed, TrainStep(task, settings, device)
        self._checkpoints = Checkpoints(
            directory / CHECKPOINTS, task.network, self._train_step.optimizer, origin
        )
        self._position = self._checkpoints.resume()
        if self._position.scaler:
            self._train_step.scaler.load_state_dict(self._position.scaler)

    def run(self) -> dict[str, Any]:
        """Returns the epochs that were averaged, and their dev figures."""
        if (start := self._position) != Position():
            log.info("resuming at epoch %d, batch %d", start.epoch, start.step)
        monitor = (
            Monitor(self._directory, start.epoch, start.history) if distributed.leads() else None
        )
        loader = Loader(self._task, self._seed, self._device, self._settings.workers)
        try:
            while self._position.epoch <= self._settings.epochs:
                self._run_epoch(loader)
                if monitor:
                    monitor.record(self._position.history)
        finally:
            if monitor:
                monitor.close(self._position.history)
        return self._choose_weights()

    def _run_epoch(self, loader: Loader) -> None:
        position, epochs, began = self._position, self._settings.epochs, time.monotonic()
        schedule = Schedule(self._settings, position.epoch, position.history)
        if schedule.name and position.epoch == schedule.epochs.start:
            log.info("phase %s", schedule.name)
        count, size = loader.plan(position.epoch), batches_per_step(self._settings)
        steps = [range(count)[n : n + size] for n in range(position.step, count, size)]
        loaded = loader.load([micro.batch for step in steps for micro in micro_batches(step)])
        self._train_step.begin_epoch(schedule.phase.freeze)
        saved, learning_rate, unread = began, 0.0, list[Outcome]()
        with progress(f"epoch {position.epoch}/{epochs}", count, position.step) as advance:
            for step in steps:
                learning_rate = schedule.learning_rate((step.start + step.stop) / 2 / count)
                self._train_step.optimizer.set_learning_rate(learning_rate)
                unread.append(self._train_step.step(step, loaded))
                advance(len(step))
                due = time.monotonic() - saved >= 60 * self._settings.checkpoint_minutes
                if due or step.stop == count:  # only now does the host wait for a GPU
                    for outcome in unread:
                        position.advance(outcome.batches, outcome.losses())
                    if step.stop < count and distributed.leads():
                        self._save()
                    saved, unread = time.monotonic(), []
        # A loss scale above 1 is still coming down to where float16 does not overflow.
        if position.updates == 0 and self._train_step.scaler.get_scale() <= 1:
            raise LrkitError(
                f"{self._directory}: no batch of epoch {position.epoch} had a finite loss; "
                "lower the learning rate"
            )
        if skipped := count - position.updates:
            log.warning("skipped %d batches whose loss or gradient was not finite", skipped)
        self._finish_epoch(schedule, learning_rate, began)

    def _finish_epoch(self, schedule: Schedule, learning_rate: float, began: float) -> None:
        position, dev = self._position, self._evaluate()
        losses = {name: total / position.updates for name, total in position.loss_sums.items()}
        row = {"epoch": position.epoch, "steps": position.step, "rate": learning_rate}
        row |= {"dev/loss": dev.loss, "dev/error": dev.error}
        row |= {f"train/{name}": value for name, value in losses.items()}
        history = [*position.history, row]
        self._position = Position(schedule.next_epoch(history), history=history)
        distributed.by_leader(lambda: self._keep_epoch(position.epoch))
        log.info(
            "epoch %d/%d  train loss %.3f  dev loss %.3f  dev error %.1f%%  %.0f s",
            position.epoch, self._settings.epochs, sum(losses.values()), *dev,
            time.monotonic() - began,
        )  # fmt: skip
        if self._position.epoch > position.epoch + 1:
            log.info("no more gain, so %s ends here", schedule.name or "training")

    def _keep_epoch(self, epoch: int) -> None:
        if epoch in self._best_epochs():
            self._checkpoints.save_epoch(epoch)
        self._save()
        self._checkpoints.keep_only(self._best_epochs())

    def _save(self) -> None:
        self._position.scaler = self._train_step.scaler.state_dict()
        self._checkpoints.save(self._position)

    def _evaluate(self) -> DevFigures:
        self._task.network.eval()
        with torch.no_grad(), self._train_step.autocast():
            return self._task.evaluate()

    def _badness(self, figures: DevFigures) -> list[float]:
        ordered = figures if self._settings.select == "loss" else figures[::-1]
        return [value if math.isfinite(value) else math.inf for value in ordered]

    def _best_epochs(self) -> list[int]:
        _, last_phase = self._settings.phase_at(self._settings.epochs)
        ordered = sorted(
            (row for row in self._position.history if row["epoch"] in last_phase),
            key=lambda row: self._badness(DevFigures(row["dev/loss"], row["dev/error"])),
        )
        return [int(row["epoch"]) for row in ordered[: self._settings.average]]

    def _choose_weights(self) -> dict[str, Any]:
        """The average of the best epochs, unless the best alone does better on dev."""
        best, tried = self._best_epochs(), []
        for epochs in dict.fromkeys([tuple(sorted(best)), (best[0],)]):
            self._checkpoints.load_average(epochs)
            tried.append((self._evaluate(), epochs))
        dev, epochs = min(tried, key=lambda entry: self._badness(entry[0]))
        distributed.by_leader(lambda: self._checkpoints.load_average(epochs))
        log.info("chose epoch%s %s: dev loss %.3f, dev error %.1f%%",
                 "s" * (len(epochs) > 1), ", ".join(map(str, epochs)), *dev)  # fmt: skip
        return {"epochs": epochs, "dev_loss": dev.loss, "dev_error": dev.error}
