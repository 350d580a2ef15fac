"""Training transcripts in the model's spelling, with word times, and as a decoder's targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.data.directory import Utterance
from lrkit.data.splits import shared_footage
from lrkit.experiment.config import Config
from lrkit.features.modality import ModalitySetting
from lrkit.features.store import FeatureSet, open_training_set
from lrkit.media.video import FRAME_RATE
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import END

NO_TARGET = -100
"""What torch's cross-entropy ignores."""


@dataclass(frozen=True, slots=True)
class Transcript:
    utterance: Utterance
    frames: int
    words: list[str]
    spans: np.ndarray | None
    """(words, 2): where each word starts and ends, in frames from the start of the first frame."""

    @property
    def text(self) -> str:
        return " ".join(self.words)


@in_bulk()
def read_transcripts(features: FeatureSet, rule: TextSettings) -> list[Transcript]:
    features.require_transcripts()
    if not features.kept:
        cause = next(iter(features.rejected.values()))
        raise LrkitError(f"{features.name}: no utterance has what this model reads ({cause})")
    transcripts, disagreeing = [], []
    for utterance in features.kept:
        words, frames = rule.normalize(utterance.text or "").split(), features.frames(utterance)
        timed_words, spans = [], []
        for word, start, end in utterance.words:
            parts = rule.normalize(word).split()  # "well-known" may become two words
            timed_words += parts
            step = (end - start) / max(len(parts), 1)
            spans += [(start + n * step, start + (n + 1) * step) for n in range(len(parts))]
        in_frames = np.array(spans) * FRAME_RATE
        usable = bool(words) and timed_words == words and in_frames[-1, 0] < frames
        if utterance.words and not usable:
            disagreeing.append(utterance.id)
        transcripts.append(
            Transcript(utterance, frames, words, in_frames.clip(0, frames) if usable else None)
        )
    if disagreeing:
        log.warning("%s: words.ctm does not fit the text or the video of %s; not using those times",
                    features.name, some(disagreeing))  # fmt: skip
    return transcripts


def open_training_data(
    train: Sequence[Path], dev: Path, config: Config, modality: ModalitySetting
) -> tuple[Config, FeatureSet, FeatureSet]:
    """The features of both sets, and the config with its crop settled for them."""
    training = open_training_set(train, config.crop, modality)
    held = FeatureSet(dev, training.crop, modality)
    if leaked := shared_footage(training.utterances, held.utterances):
        raise LrkitError(
            f"{dev}: {some(leaked)} also in {training.name}; dev data must be held out"
        )
    training.require_like(held)
    return config.replace(crop=training.crop), training, held


def shifted_pairs(sentences: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """(batch, longest + 1) inputs that start with `END`, and targets that finish with it."""
    inputs = [torch.tensor([END, *tokens]) for tokens in sentences]
    targets = [torch.tensor([*tokens, END]) for tokens in sentences]
    return pad_sequence(inputs, True, END), pad_sequence(targets, True, NO_TARGET)
