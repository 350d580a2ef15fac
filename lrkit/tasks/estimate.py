"""Roughly how long training would take on this CPU, from a few timed steps on made-up clips."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lrkit.experiment.config import Config
from lrkit.experiment.settings import TrainSettings
from lrkit.experiment.weights import count_parameters
from lrkit.features.store import FeatureSet, open_training_set
from lrkit.media.audio import SAMPLES_PER_FRAME
from lrkit.media.crop import CropSettings
from lrkit.media.video import FRAME_RATE
from lrkit.models.recognizer import Recognizer
from lrkit.models.stream import side_by_side
from lrkit.tasks.fitting import with_imported_features
from lrkit.training.recompute import checkpoint_activations

CLIPS, FRAMES, TOKENS = 2, 50, 64
PROCESS_BYTES = 1e9
BYTES_PER_WEIGHT = 16
"""With its gradient and Adam's two averages."""
STEPS, ENOUGH_SECONDS = 6, 2
"""The fastest of so many steps counts. Past so many seconds, two steps are enough."""


class Estimate(NamedTuple):
    seconds: float
    """For all epochs. Early stopping can only shorten them."""
    memory: float
    """Bytes for a batch's activations, the weights and the optimiser."""


class Cost(NamedTuple):
    """Of a training step, for each frame."""

    seconds: float
    memory: float


def estimate(
    config: Config, train: Sequence[Path], pretrains: bool = True, trains: bool = True
) -> Estimate:
    """Of stages 3 and 4. Unless it `pretrains`, the front end comes from another model."""
    features = open_training_set(train, config.crop, config.model.modality)
    config = with_imported_features(config, features)
    network = Recognizer(config.model, config.crop, TOKENS, config.tokens.unit == "word")
    front, rest = _costs(network, config.train, config.crop, features.columns)
    seconds, memory, schedule = 0.0, 0.0, config.train
    if pretrains and config.pretrain.epochs and not features.imported:
        seconds = config.pretrain.epochs * _word_frames(config, features) * front.seconds
        memory = config.pretrain.batch_frames * front.memory
    if trains:
        frozen = _frozen_epochs(schedule) if seconds or not pretrains else 0
        each_frame = schedule.epochs * rest.seconds + (schedule.epochs - frozen) * front.seconds
        seconds += config.model.members * sum(map(features.frames, features.kept)) * each_frame
        weights = BYTES_PER_WEIGHT * config.model.members * count_parameters(network)
        memory = max(memory, schedule.batch_frames * (front.memory + rest.memory) + weights)
    return Estimate(seconds, PROCESS_BYTES + memory)


def _frozen_epochs(schedule: TrainSettings) -> int:
    stored = [name for name, phase in (schedule.phases or {}).items() if phase.stored_features]
    return sum(schedule.phase_at(epoch + 1)[0] in stored for epoch in range(schedule.epochs))


def _word_frames(config: Config, features: FeatureSet) -> float:
    """As if every word were one of the classes."""
    context = 2 * config.pretrain.context
    return sum(
        min((end - start + context) * FRAME_RATE, features.frames(utterance))
        for utterance in features.having("video")
        for _, start, end in utterance.words
    )


def _costs(
    network: Recognizer, settings: TrainSettings, crop: CropSettings, columns: int | None
) -> tuple[Cost, Cost]:
    """Of the front ends, and of the rest."""
    mask = torch.ones(CLIPS, FRAMES, dtype=torch.bool)
    frame = [columns] if columns else [crop.channels, crop.height, crop.width]
    shapes = {"video": frame, "audio": [SAMPLES_PER_FRAME]}
    inputs = {
        modality: 255 * torch.rand(CLIPS, FRAMES, *shapes[modality])
        for modality in network.modalities
    }
    with torch.no_grad():
        perceived = network.perceive(inputs, mask)

    def rest() -> list[Tensor]:
        streams, tokens = network.encode(perceived, mask), torch.ones(CLIPS, FRAMES // 4).long()
        decoded = [network.decoder(tokens, streams)] if network.decoder else []
        return [side_by_side(streams).hidden, *decoded]

    def front() -> list[Tensor]:
        return list(network.perceive(inputs, mask).values())

    for weight in network.parameters():  # so that no step's memory includes them
        weight.grad = torch.zeros_like(weight)
    if settings.activation_checkpointing:
        checkpoint_activations(network)
    half = settings.precision == "bfloat16"
    return _cost(front, half), _cost(rest, half)


def _cost(forward: Callable[[], list[Tensor]], half: bool) -> Cost:
    def step() -> float:
        began = time.perf_counter()
        with torch.autocast("cpu", enabled=half):
            learning = [output.float().mean() for output in forward() if output.requires_grad]
        if learning:
            torch.stack(learning).sum().backward()
        return time.perf_counter() - began

    with PeakMemory() as memory:
        times = [step()]
    while len(times) < 2 or (len(times) < STEPS and sum(times) < ENOUGH_SECONDS):
        times.append(step())
    return Cost(min(times) / (CLIPS * FRAMES), memory.peak / (CLIPS * FRAMES))


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made in this context hold at once."""

    def __init__(self) -> None:
        super().__init__()
        self.peak, self._sizes = 0, WeakKeyDictionary[torch.UntypedStorage, int]()

    def __torch_dispatch__(
        self, function: Any, types: object, arguments: tuple = (), named: Any = None
    ) -> Any:
        result = function(*arguments, **named or {})
        if not (function.is_view or function._schema.is_mutable):
            for output in result if isinstance(result, tuple | list) else [result]:
                if isinstance(output, Tensor):
                    self._sizes[output.untyped_storage()] = output.untyped_storage().nbytes()
            self.peak = max(self.peak, sum(self._sizes.values()))
        return result


def roughly(seconds: float) -> str:
    """
    >>> roughly(40), roughly(5000), roughly(3e4), roughly(2e7)
    ('1 minute', '80 minutes', '8 hours', '200 days')
    """
    units = (("year", 365 * 86400), ("day", 86400), ("hour", 3600))
    unit, size = next((u for u in units if seconds >= 2 * u[1]), ("minute", 60))
    count = max(round(float(f"{seconds / size:.1g}")), 1)
    return f"{count} {unit}{'s' * (count > 1)}"
