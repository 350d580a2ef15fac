"""A trained recogniser, run on a clip or on held-out data."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lrkit.core.log import progress
from lrkit.decoding.conditions import AS_RECORDED, Conditions, held_out_data
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import ModelDir
from lrkit.experiment.weights import count_parameters
from lrkit.features.augment import draw_moves, moved, pad_clips
from lrkit.features.modality import Clip, Modality
from lrkit.features.settings import AugmentSettings
from lrkit.features.store import FeatureSet
from lrkit.models.recognizer import Ensemble
from lrkit.models.stream import Stream, side_by_side

SMALL_NETWORK = 20_000_000
"""With fewer parameters, it takes about as long as finding the mouth does."""


@dataclass(frozen=True)
class Encoding:
    """What a search needs of one utterance. Arrays are (time, ...); lists have one per member."""

    streams: list[list[list[Stream]]]
    """For each member, the streams of each copy of the clip."""
    ctc: list[np.ndarray]
    """Not averaged, because each member puts its spikes on other frames. Empty without CTC."""
    word_states: np.ndarray | None

    @property
    def steps(self) -> int:
        return max(stream.mask.shape[1] for stream in self.streams[0][0])


class TrainedRecognizer:
    def __init__(
        self, directory: Path, device: str = "auto", tta: int | None = None, here: bool = True
    ):
        """`tta` replaces the config's number of test-time copies.

        Unless it runs `here`, only the jobs that it is sent to need the device.
        """
        self.files, self.device = ModelDir(directory), choose_device(device if here else "cpu")
        network = self.files.load("recognizer").to(self.device)
        assert isinstance(network, Ensemble)
        self.members = network.recognizers
        self.parameters = count_parameters(network)
        self.config, self.tokenizer = self.files.config, self.files.tokenizer
        self.tta = self.config.tta.replace(copies=tta)
        self._arguments = directory, device, tta

    def __reduce__(self) -> tuple:
        """Another process loads it for itself, on a device of its own."""
        return TrainedRecognizer, self._arguments

    @contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """For another thread. Torch's would otherwise spin, waiting for the one it displaces."""
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads - (self.parameters < SMALL_NETWORK), 1))
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def inputs(self, clip: Clip) -> tuple[dict[Modality, Tensor], Tensor]:
        """A batch of one on the model's device, and its mask."""
        padded = {s: pad_clips([torch.from_numpy(clip[s])])[0].to(self.device) for s in clip}
        frames = len(next(iter(clip.values())))
        return padded, torch.ones(1, frames, dtype=torch.bool, device=self.device)

    @torch.inference_mode()
    def encode(self, clip: Clip) -> Encoding:
        inputs, mask = self.inputs(clip)
        images = self._changed_video(inputs["video"]) if "video" in inputs else []
        streams: list[list[list[Stream]]] = []
        ctc: list[np.ndarray] = []
        states: list[np.ndarray] = []
        for member in self.members:
            features = member.perceive(inputs, mask)
            copies = [features, *(features | member.perceive({"video": p}, mask) for p in images)]
            if self.tta.average == "features":
                copies = [{s: torch.stack([copy[s] for copy in copies]).mean(0) for s in features}]
            streams.append([member.encode(copy, mask) for copy in copies])
            # The heads are linear, so this averages their logits.
            hidden = torch.cat([side_by_side(copy).hidden for copy in streams[-1]]).mean(0)
            for head, outputs in (member.ctc_output, ctc), (member.state_output, states):
                if head:
                    outputs.append(head(hidden).log_softmax(-1).cpu().numpy())
        return Encoding(streams, ctc, np.mean(states, 0) if states else None)

    def _changed_video(self, video: Tensor) -> list[Tensor]:
        """The same changes for every clip, so that a result does not depend on its company."""
        changes = AugmentSettings(mirror=self.tta.mirror, shift=self.tta.shift)
        rng = np.random.default_rng(self.config.seed)
        return [moved(video, draw_moves(video, changes, rng)) for _ in range(self.tta.copies)]

    def held_out_data(
        self, given: Path | None, split: str, conditions: Conditions = AS_RECORDED
    ) -> FeatureSet:
        modality = conditions.modality_for(self.config.model.modality)
        return held_out_data(self.files, given, split, modality)

    def encode_all(
        self,
        features: FeatureSet,
        label: str,
        conditions: Conditions = AS_RECORDED,
        only: Container[str] | None = None,
    ) -> Iterator[tuple[str, Encoding]]:
        """Each usable utterance, or `only` some, by id."""
        utterances = [u for u in features.kept if only is None or u.id in only]
        with progress(label, len(utterances)) as advance:
            for name, clip in conditions.clips(features, utterances):
                yield name, self.encode(clip)
                advance(1)
