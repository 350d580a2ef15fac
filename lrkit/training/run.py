"""A training run in a model directory: starting it, resuming it, or finding it done."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import torch
from torch import nn

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, remove
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, silenced, stage_log
from lrkit.data.tables import write_table
from lrkit.experiment.config import Config, differences
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import CHECKPOINTS, CONFIG, Card, Kind, ModelDir, build_network
from lrkit.experiment.settings import TrainingSettings
from lrkit.experiment.weights import count_parameters
from lrkit.features.copies import describe_clips
from lrkit.features.store import FeatureSet
from lrkit.text.tokens import Tokenizer
from lrkit.training import distributed
from lrkit.training.step import batches_per_step, check_parts
from lrkit.training.task import Task
from lrkit.training.trainer import Trainer
from lrkit.training.transfer import initialise, parts_of

# The parts of the config that decide what each kind of model learns.
SECTIONS: dict[Kind, set[str]] = {
    "recognizer": {"seed", "crop", "text", "tokens", "model", "augment", "train"},
    "word_classifier": {"seed", "crop", "text", "model", "augment", "pretrain"},
    "language_model": {"seed", "text", "tokens", "lm"},
    "keyword_spotter": {"seed", "crop", "text", "model", "augment", "kws"},
    "sync_network": {"seed", "crop", "model", "augment", "sync"},
}
SAME_RESULT = "workers", "activation_checkpointing"
"""Settings that may change when a run resumes."""


@dataclass(frozen=True)
class Run:
    """Where and how to train, as opposed to what."""

    out: Path
    device: str = "auto"
    init: Path | None = None
    overwrite: bool = False

    def train(
        self,
        card: Card,
        config: Config,
        settings: TrainingSettings,
        tokenizer: Tokenizer,
        make_task: Callable[[nn.Module], Task],
        clips: FeatureSet | None = None,
        add_files: Callable[[Path], None] | None = None,
    ) -> None:
        """`clips` are the training clips, of which the model keeps digests and sketches."""
        device = choose_device(self.device)
        start = ModelDir(self.init) if self.init else None
        if config.kws and card.kind == "recognizer":
            raise UsageError("this config is a keyword spotter's, which `lrkit kws train` trains")
        if self.init and self.init.resolve() == self.out.resolve():
            raise UsageError(f"{self.out} cannot start from itself; choose another --out")
        card = card.replace(inputs=card.inputs | {"init": start.fingerprint if start else None})
        origin = fingerprint(card.inputs, tokenizer.tokens)
        distributed.require_same([origin, config], "the processes have different data or settings")
        with ExitStack() as lock:

            def choose_place() -> tuple[Path, bool]:
                lock.enter_context(locked(self.out))
                return self._choose_place(card, config)

            place, resuming = distributed.by_leader(choose_place)
            model = ModelDir(place)
            if resuming and model.finished:
                model.weights()  # a damaged file must not pass as done
                if (place / CHECKPOINTS).exists() and distributed.leads():
                    remove(place / CHECKPOINTS)
                log.info("%s is up to date", self.out)
                return
            torch.manual_seed(config.seed)
            network = build_network(card.kind, config, tokenizer)
            if start:
                initialise(network, config, tokenizer, start)
            task = make_task(network)
            for phase in (settings.phases or {}).values():
                check_parts(task.network, phase.freeze)
            if place != self.out:
                log.info("the model in %s stays until the new one is whole", self.out)
            if not resuming:
                distributed.by_leader(self._discard_scratch)
                own = describe_clips(clips, distributed.share(clips.kept)) if clips else []
                lines = chain.from_iterable(distributed.gather(own))
                inherited = start.training_clips() if start else ()
                distributed.by_leader(
                    lambda: model.begin(card, config, tokenizer, {*lines, *inherited})
                )
            if add_files:
                distributed.by_leader(lambda: add_files(place))
            distributed.require_same(
                model.started, f"{self.out} must be on a disk that all machines share"
            )
            log.info("training %s parameters on %s", f"{count_parameters(network):,}", device)
            if (size := batches_per_step(settings)) > 1:
                log.info("a step has %d batches, over %d processes", size, distributed.count())
            chosen = Trainer(task, settings, place, device, config.seed, origin).run()
            distributed.by_leader(lambda: model.finish(network, chosen))
            if place != self.out:
                distributed.by_leader(ModelDir(self.out).install_replacement)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Round all of a command's work. Of several processes, only the first logs."""
        distributed.join(self.device)
        with stage_log(self.out / "log" / f"{name}.log") if distributed.leads() else silenced():
            yield

    def list_unused(self, causes: Mapping[str, str]) -> Path:
        if distributed.leads():
            write_table(self.out / "unused", causes)
        return self.out / "unused"

    def inherited_parts(self) -> list[str]:
        return parts_of(ModelDir(self.init).weights()) if self.init else []

    def places(self, **directories: Path) -> dict[str, str]:
        """Relative to the model, so that a work directory can be moved whole."""
        out = self.out.resolve()
        return {name: os.path.relpath(path.resolve(), out) for name, path in directories.items()}

    def _choose_place(self, card: Card, config: Config) -> tuple[Path, bool]:
        """The directory to train in, and whether it holds this run already."""
        model = ModelDir(self.out)
        new = model.replacement
        is_wanted = new.started and not _changes(new, card, config)
        if new.finished and (is_wanted or not model.finished):
            model.install_replacement()
        elif new.path.exists() and not new.started:  # what a kill left
            remove(new.path)
        if not model.started:
            return self.out, False
        if not (changes := _changes(model, card, config)):
            # The other sections are defaults for later stages.
            if model.config != config and model.has_edited_config and not self.overwrite:
                log.info("keeping the changes that were made in %s", self.out / CONFIG)
            elif model.config != config:
                model.write_config(config, "train")
            return self.out, True
        if is_wanted:
            if new.config != config:
                new.write_config(config, "train")
            return new.path, True
        if not self.overwrite:
            raise LrkitError(
                f"{self.out} holds another experiment ({some(changes)}). Choose another --out "
                "(in a recipe, --tag), or replace it with --overwrite"
            )
        return new.path if model.finished else self.out, False

    def _discard_scratch(self) -> None:
        """Tasks keep features there, which another run's network must not take."""
        if ModelDir(self.out).finished and (self.out / CHECKPOINTS).exists():
            remove(self.out / CHECKPOINTS)


def _changes(model: ModelDir, card: Card, config: Config) -> list[str]:
    """What makes this another run than the one in `model`."""
    changes = _changed_inputs(model.card.inputs, card.inputs)
    if model.card.kind != card.kind:
        changes = [f"it is a {model.card.kind.replace('_', ' ')}"]
    stored, wanted = (c.model_dump(include=SECTIONS[card.kind]) for c in (model.config, config))
    for section in (*stored.values(), *wanted.values()):
        for name in SAME_RESULT if isinstance(section, dict) else ():
            section.pop(name, None)
    return differences(stored, wanted) + changes


def _changed_inputs(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[str]:
    names = {"train": "the training data", "dev": "the dev data", "init": "--init"}
    return [f"{names.get(key, key)} changed" for key in new if old.get(key) != new[key]]
