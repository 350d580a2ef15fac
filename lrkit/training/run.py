"""A training run in a model directory: starting it, from scratch or from another model's layers,
resuming it, or finding it done.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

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
from lrkit.models.recognizer import SILENCE, state_of
from lrkit.text.tokens import BLANK, Tokenizer
from lrkit.training import distributed
from lrkit.training.step import batches_per_step, check_parts
from lrkit.training.task import Task
from lrkit.training.trainer import Trainer

# The parts of the config that decide what each kind of model learns.
SECTIONS: dict[Kind, set[str]] = {
    "recognizer": {"seed", "crop", "text", "tokens", "model", "augment", "train"},
    "word_classifier": {"seed", "crop", "text", "model", "augment", "pretrain"},
    "language_model": {"seed", "text", "tokens", "lm"},
    "keyword_spotter": {"seed", "crop", "text", "model", "augment", "kws"},
    "sync_network": {"seed", "crop", "model", "augment", "sync"},
}
TOKEN_LAYERS = ("output.", "embedding.")
NEW = -1
"""In place of an old row. It picks the row that `_rearranged` puts last."""
MEMBER = re.compile(r"^members\.\d+\.")
READERS = {"fusion", "decoder", "ctc_output", "state_output"}
"""The parts that read the streams, so that their sizes change with the modality."""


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
        """Round all of a command's work. Of several processes, only the first is heard."""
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
    return differences(stored, wanted) + changes


def _changed_inputs(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[str]:
    names = {"train": "the training data", "dev": "the dev data", "init": "--init"}
    return [f"{names.get(key, key)} changed" for key in new if old.get(key) != new[key]]


def parts_of(weights: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(MEMBER.sub("", name).partition(".")[0] for name in weights))


def _depends_on_tokens(name: str) -> bool:
    return any(part in name for part in TOKEN_LAYERS)


def _old_rows(old: Tokenizer, new: Tokenizer) -> np.ndarray | None:
    """Each token's old id, or `NEW`. None between words and letters, where `a` is not `a`."""
    if (old.unit == "word") != (new.unit == "word"):
        return None
    ids = {token: number for number, token in enumerate(old.tokens)}
    return np.array([ids.get(token, NEW) for token in new.tokens])


def _state_rows(rows: np.ndarray, parts: int) -> np.ndarray:
    words = rows[BLANK + 1 :, None]
    return np.append(SILENCE, np.where(words == NEW, NEW, state_of(words, np.arange(parts), parts)))


def _rearranged(tensor: Tensor, rows: np.ndarray) -> Tensor:
    """A new token starts as the mean of the old, so that it is as likely as a usual one."""
    return torch.cat([tensor, tensor[BLANK + 1 :].mean(0, keepdim=True)])[torch.from_numpy(rows)]


def initialise(network: nn.Module, config: Config, tokenizer: Tokenizer, start: ModelDir) -> None:
    """Take every layer that both have. Layers that depend on the tokens need the same tokens.

    With `train.keep_tokens`, they take the rows of the tokens that both have.
    """
    geometry = {"width", "height", "colour", "span", "drop", "anchor"}
    old, new = (c.crop.model_dump(include=geometry) for c in (start.config, config))
    both_see = all("video" in c.model.modalities for c in (start.config, config))
    if both_see and (changed := differences(old, new, "crop")):
        raise LrkitError(f"{start.path}: it was trained on other crops ({some(changed)})")
    own, same_tokens = network.state_dict(), start.tokenizer.tokens == tokenizer.tokens
    weights, taken = start.weights(), {}
    rows = _old_rows(start.tokenizer, tokenizer) if config.train.keep_tokens else None
    # A member that `start` lacks takes its layers from the first that it has.
    layers = {MEMBER.sub("", name): tensor for name, tensor in reversed(weights.items())}
    for name in own:
        tensor = weights.get(name, layers.get(MEMBER.sub("", name)))
        if tensor is None:
            continue
        if same_tokens or not _depends_on_tokens(name):
            taken[name] = tensor
        elif rows is not None:
            parts = start.config.model.word_states if "state_output." in name else 0
            taken[name] = _rearranged(tensor, _state_rows(rows, parts) if parts else rows)
    misfits = [name for name in taken if taken[name].shape != own[name].shape]
    if not READERS.issuperset(parts_of(misfits)):
        raise LrkitError(f"{start.path}: its layers have other sizes ({some(misfits)})")
    if resized := sorted({name.rpartition(".")[0] for name in misfits}):
        log.info("new, since %s has them in other sizes: %s", start.path, some(resized))
        taken = {name: taken[name] for name in taken if name.rpartition(".")[0] not in resized}
    if not taken:
        raise LrkitError(f"{start.path}: it has no layer in common with this system")
    network.load_state_dict(taken, strict=False)
    log.info("starting from the %s of %s", ", ".join(parts_of(taken)), start.path)
