"""A trained recogniser, run on mouth crops."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log, progress
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.augment import pad_clips
from lrkit.features.store import FeatureSet
from lrkit.models.recognizer import Ensemble


@dataclass(frozen=True)
class Encoding:
    """What a search needs of one utterance. Arrays are (time, ...); lists have one per member."""

    hidden: list[Tensor]
    ctc: list[np.ndarray]
    """Not averaged, because each member puts its spikes on other frames. Empty without CTC."""
    word_states: np.ndarray | None


class TrainedRecognizer:
    def __init__(self, directory: Path, device: str = "auto"):
        self.files, self.device = ModelDir(directory), choose_device(device)
        network = self.files.load("recognizer").to(self.device)
        assert isinstance(network, Ensemble)
        self.members = network.recognizers
        self.config, self.tokenizer = self.files.config, self.files.tokenizer

    @torch.inference_mode()
    def encode(self, crops: np.ndarray) -> Encoding:
        """`crops` is (time, height, width, channels) uint8."""
        video, lengths = pad_clips([torch.from_numpy(crops)])
        hidden: list[Tensor] = []
        ctc: list[np.ndarray] = []
        states: list[np.ndarray] = []
        for member in self.members:
            hidden.append(member(video.to(self.device), lengths.to(self.device))[0])
            for head, outputs in (member.ctc_output, ctc), (member.state_output, states):
                if head:
                    outputs.append(head(hidden[-1]).log_softmax(-1).cpu().numpy())
        return Encoding(hidden, ctc, np.mean(states, 0) if states else None)

    def held_out_data(self, given: Path | None, split: str) -> FeatureSet:
        """The given data or else the model's own `split`, checked against the training clips."""
        features = FeatureSet(given or self.files.data_dir(split), self.config.crop)
        if seen := self.files.seen_in_training(features.clip_digests):
            leak = f"{features.directory}: {self.files.path} was trained on {some(seen)}"
            if not given:
                raise LrkitError(f"{leak}; train it again, or use this data anyway with --data")
            log.warning("%s, so its results there are too good", leak)
        return features

    def encode_all(self, features: FeatureSet, activity: str) -> Iterator[tuple[str, Encoding]]:
        """Each utterance that extraction kept, by id."""
        with progress(activity, len(features.kept)) as advance:
            for utterance in features.kept:
                yield utterance.id, self.encode(features.video(utterance))
                advance(1)
