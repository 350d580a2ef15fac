"""A trained recogniser, run on a clip or on held-out data."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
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
from lrkit.features.batching import budget_batches
from lrkit.features.modality import Clip, Modality
from lrkit.features.settings import AugmentSettings
from lrkit.features.store import FeatureSet
from lrkit.models.padding import length_mask, lengths_of, pack, upload
from lrkit.models.recognizer import Ensemble, Recognizer
from lrkit.models.stream import Stream, side_by_side

SMALL_NETWORK = 20_000_000
"""With fewer parameters, it takes about as long as finding the mouth does."""
BATCH_FRAMES = {"cpu": 300, "cuda": 2400}
"""The padded size of a batch for the encoders."""
POOL_BATCHES = 8
"""So many batches' worth of clips are sorted by length together."""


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

    def inputs(self, *clips: Clip) -> tuple[dict[Modality, Tensor], Tensor]:
        """A batch on the model's device, and its mask. The clips have the same modalities."""
        padded = {}
        for modality in clips[0]:
            batch, lengths = pad_clips([torch.from_numpy(clip[modality]) for clip in clips])
            padded[modality] = upload(batch, self.device)
        return padded, length_mask(lengths, batch.shape[1], self.device)

    def encode(self, clip: Clip) -> Encoding:
        return self.encode_batch([clip])[0]

    @torch.inference_mode()
    def encode_batch(self, clips: Sequence[Clip]) -> list[Encoding]:
        """Of clips with the same modalities. Apart from rounding, each is as it would be alone."""
        inputs, mask = self.inputs(*clips)
        streams = [self._streams(member, inputs, mask) for member in self.members]
        ctc: list[list[np.ndarray]] = []
        states: list[list[np.ndarray]] = []
        for member, copies in zip(self.members, streams, strict=True):
            joined = [side_by_side(copy) for copy in copies]
            # The heads are linear, so this averages their logits.
            hidden = pack(torch.stack([stream.hidden for stream in joined]).mean(0), joined[0].mask)
            ends = lengths_of(joined[0].mask).cumsum(0).tolist()
            for head, outputs in (member.ctc_output, ctc), (member.state_output, states):
                if head:
                    outputs.append(np.split(head(hidden).log_softmax(-1).cpu().numpy(), ends[:-1]))
        return [
            Encoding(
                [[[s.row(row) for s in copy] for copy in copies] for copies in streams],
                [member[row] for member in ctc],
                np.mean([member[row] for member in states], 0) if states else None,
            )
            for row in range(len(clips))
        ]

    def _streams(
        self, member: Recognizer, inputs: dict[Modality, Tensor], mask: Tensor
    ) -> list[list[Stream]]:
        """For each test-time copy."""
        copies = [features := member.perceive(inputs, mask)]
        for video in self._changed_video(inputs["video"]) if "video" in inputs else ():
            copies.append(features | member.perceive({"video": video}, mask))
        if self.tta.average == "features":
            copies = [{s: torch.stack([copy[s] for copy in copies]).mean(0) for s in features}]
        return [member.encode(copy, mask) for copy in copies]

    def _changed_video(self, video: Tensor) -> Iterator[Tensor]:
        """The same changes for every clip, so that a result does not depend on its company."""
        changes = AugmentSettings(mirror=self.tta.mirror, shift=self.tta.shift)
        rng = np.random.default_rng(self.config.seed)
        for _ in range(self.tta.copies):
            move = draw_moves(video[:1], changes, rng)
            yield moved(video, move if move is None else move.expand(len(video), -1, -1, -1))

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
        """Each usable utterance, or `only` some, by id. They are encoded in batches by length."""
        utterances = [u for u in features.kept if only is None or u.id in only]
        budget, clips = BATCH_FRAMES[self.device.type], conditions.clips(features, utterances)
        lengths = list(map(features.frames, utterances))
        pools = np.cumsum(lengths, dtype=np.int64) // (POOL_BATCHES * budget)
        with progress(label, len(utterances)) as advance:
            for size in np.unique(pools, return_counts=True)[1].tolist():
                pool, encodings = dict(islice(clips, size)), dict[str, Encoding]()
                for batch in _batches(pool, budget):
                    encoded = self.encode_batch([pool[name] for name in batch])
                    encodings.update(zip(batch, encoded, strict=True))
                for name in pool:
                    yield name, encodings.pop(name)
                    advance(1)


def _batches(clips: dict[str, Clip], budget: int) -> Iterator[list[str]]:
    for modalities in dict.fromkeys(map(tuple, clips.values())):
        names = [name for name, clip in clips.items() if tuple(clip) == modalities]
        yield from budget_batches(names, [len(clips[n][modalities[0]]) for n in names], budget)
