"""The one training loop."""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lrkit.core.errors import LrkitError
from lrkit.core.jobs import available_cores
from lrkit.core.log import log, progress
from lrkit.experiment.device import to_device
from lrkit.experiment.model_dir import CHECKPOINTS
from lrkit.experiment.training_settings import TrainingSettings
from lrkit.training.checkpoints import Checkpoints, Position
from lrkit.training.freezing import train_all_but
from lrkit.training.monitor import Monitor
from lrkit.training.optimizer import Optimizer
from lrkit.training.schedule import Schedule
from lrkit.training.task import DevFigures, Task

MAX_LOADERS = 8


class Trainer:
    """Trains a task's network, resuming from `directory`, and leaves the chosen weights in it."""

    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        directory: Path,
        device: torch.device,
        seed: int,
    ):
        self._task, self._settings, self._directory = task, settings, directory
        self._device, self._seed = device, seed
        self._network = task.network.to(device)
        self._optimizer = Optimizer(self._network, settings.optimizer)
        self._checkpoints = Checkpoints(directory / CHECKPOINTS, self._network, self._optimizer)
        self._position = self._checkpoints.resume()
        self._mixed = device.type == "cuda"
        native_bfloat = not self._mixed or torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = torch.bfloat16 if native_bfloat else torch.float16
        self._scaler = torch.GradScaler(device.type, enabled=not native_bfloat)
        if self._position.scaler:
            self._scaler.load_state_dict(self._position.scaler)

    def run(self) -> dict[str, Any]:
        """Returns the epochs that were averaged, and their dev figures."""
        if self._position != Position():
            log.info("resuming at epoch %d, batch %d", self._position.epoch, self._position.step)
        monitor = Monitor(self._directory, self._position.epoch)
        try:
            while self._position.epoch <= self._settings.epochs:
                self._run_epoch()
                monitor.record(self._position.history)
        finally:
            monitor.close(self._position.history)
        return self._choose_weights()

    def _run_epoch(self) -> None:
        position, epochs, began = self._position, self._settings.epochs, time.monotonic()
        schedule = Schedule(self._settings, position.epoch, position.history)
        if schedule.name and position.epoch == schedule.epochs.start:
            log.info("phase %s", schedule.name)
        rng = np.random.default_rng([self._seed, position.epoch])
        plans = self._task.plan_epoch(position.epoch, rng)
        train_all_but(self._network, schedule.phase.freeze)
        saved, rate = began, 0.0
        with progress(f"epoch {position.epoch}/{epochs}", len(plans), position.step) as advance:
            for batch in self._batches(plans):
                rate = schedule.rate((position.step + 0.5) / len(plans))
                self._optimizer.set_rate(rate)
                self._step(to_device(batch, self._device))
                advance(1)
                due = time.monotonic() - saved >= 60 * self._settings.checkpoint_minutes
                if due and position.step < len(plans):
                    self._save()
                    saved = time.monotonic()
        # A loss scale above 1 is still coming down to where float16 does not overflow.
        if position.updates == 0 and self._scaler.get_scale() <= 1:
            raise LrkitError(
                f"{self._directory}: no batch of epoch {position.epoch} had a finite loss; "
                "lower the learning rate"
            )
        if skipped := len(plans) - position.updates:
            log.warning("skipped %d batches whose loss or gradient was not finite", skipped)
        self._finish_epoch(schedule, rate, began)

    def _batches(self, plans: Sequence[Any]) -> Iterator[Any]:
        # On a CPU the cores are better spent on the network than on loading ahead.
        workers = min(available_cores() - 1, MAX_LOADERS) if self._mixed else 0
        batches = _Batches(self._task, plans, [self._seed, self._position.epoch])
        remaining = range(self._position.step, len(plans))
        return iter(
            DataLoader(
                batches, None, sampler=remaining, num_workers=workers, pin_memory=self._mixed
            )
        )

    def _step(self, batch: Any) -> None:
        position = self._position
        seeds = np.random.SeedSequence([self._seed, position.epoch, position.step])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        position.step += 1
        self._network.zero_grad()
        statistics = [buffer.clone() for buffer in self._network.buffers()]
        with torch.autocast(self._device.type, self._half, enabled=self._mixed):
            losses = self._task.losses(batch)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        for part in self._optimizer.parts:
            self._scaler.unscale_(part)
        limit = self._settings.optimizer.clip_norm
        norm = torch.nn.utils.clip_grad_norm_(self._network.parameters(), limit, foreach=True)
        values = torch.stack([norm, *losses.values()]).tolist()
        if all(map(math.isfinite, values)):
            for part in self._optimizer.parts:
                self._scaler.step(part)
            position.updates += 1
            for name, value in zip(losses, values[1:], strict=True):
                position.loss_sums[name] = position.loss_sums.get(name, 0) + value
        else:  # batch norm has already taken the bad batch into its statistics
            for buffer, before in zip(self._network.buffers(), statistics, strict=True):
                buffer.copy_(before)
        self._scaler.update()

    def _finish_epoch(self, schedule: Schedule, rate: float, began: float) -> None:
        position, dev = self._position, self._evaluate()
        losses = {name: total / position.updates for name, total in position.loss_sums.items()}
        row = {"epoch": position.epoch, "steps": position.step, "rate": rate}
        row |= {"dev/loss": dev.loss, "dev/error": dev.error}
        row |= {f"train/{name}": value for name, value in losses.items()}
        history = [*position.history, row]
        self._position = Position(schedule.next_epoch(history), history=history)
        if position.epoch in self._best_epochs():
            self._checkpoints.save_epoch(position.epoch)
        self._save()
        self._checkpoints.keep_only(self._best_epochs())
        log.info(
            "epoch %d/%d  train loss %.3f  dev loss %.3f  dev error %.1f%%  %.0f s",
            position.epoch, self._settings.epochs, sum(losses.values()), *dev,
            time.monotonic() - began,
        )  # fmt: skip
        if self._position.epoch > position.epoch + 1:
            log.info("no more gain, so %s ends here", schedule.name or "training")

    def _save(self) -> None:
        self._position.scaler = self._scaler.state_dict()
        self._checkpoints.save(self._position)

    def _evaluate(self) -> DevFigures:
        self._network.eval()
        with torch.no_grad():
            return self._task.evaluate()

    def _rank(self, figures: DevFigures) -> list[float]:
        ordered = figures if self._settings.select == "loss" else figures[::-1]
        return [value if math.isfinite(value) else math.inf for value in ordered]

    def _best_epochs(self) -> list[int]:
        _, last_phase = self._settings.phase_at(self._settings.epochs)
        ranked = sorted(
            (row for row in self._position.history if row["epoch"] in last_phase),
            key=lambda row: self._rank(DevFigures(row["dev/loss"], row["dev/error"])),
        )
        return [int(row["epoch"]) for row in ranked[: self._settings.average]]

    def _choose_weights(self) -> dict[str, Any]:
        """The average of the best epochs, unless the best alone does better on dev."""
        best, tried = self._best_epochs(), []
        for epochs in dict.fromkeys([tuple(sorted(best)), (best[0],)]):
            self._checkpoints.load_average(epochs)
            tried.append((self._evaluate(), epochs))
        dev, epochs = min(tried, key=lambda entry: self._rank(entry[0]))
        self._checkpoints.load_average(epochs)
        log.info("chose epoch%s %s: dev loss %.3f, dev error %.1f%%",
                 "s" * (len(epochs) > 1), ", ".join(map(str, epochs)), *dev)  # fmt: skip
        return {"epochs": epochs, "dev_loss": dev.loss, "dev_error": dev.error}


class _Batches(Dataset):
    """Each batch has its own seed, so it is the same whichever process loads it, and whenever."""

    def __init__(self, task: Task, plans: Sequence[Any], seed: list[int]):
        self._task, self._plans, self._seed = task, plans, seed

    def __getitem__(self, step: int) -> Any:
        return self._task.load(self._plans[step], np.random.default_rng([*self._seed, step + 1]))
