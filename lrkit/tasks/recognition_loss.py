"""What a recogniser is trained to do: CTC, attention, and auxiliary targets."""

import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.experiment.config import Config
from lrkit.features.augment import moved
from lrkit.features.spectra import SPECTRUM_SIZE
from lrkit.models.padding import length_mask, unpack
from lrkit.models.recognizer import Recognizer
from lrkit.models.stream import Stream, side_by_side
from lrkit.models.word_states import state_count
from lrkit.tasks.recognition_data import Batch
from lrkit.tasks.teacher_forcing import NO_TARGET
from lrkit.text.tokens import BLANK


class RecognitionLoss(nn.Module):
    """Holds the heads that only training needs, which keeps them out of the model's files."""

    def __init__(self, recognizer: Recognizer, config: Config, tokens: int, state_words: int):
        super().__init__()
        self.recognizer, self._weights = recognizer, config.train.loss
        width, parts = recognizer.width, config.model.word_states
        self.state_output = self.middle_output = None
        if parts and not recognizer.state_output:
            self.state_output = nn.Linear(width, state_count(state_words, parts))
        self.sound_output = nn.Linear(width, SPECTRUM_SIZE) if self._weights.sound else None
        if self._weights.intermediate_ctc:
            self.middle_output = nn.Linear(recognizer.middle_width, tokens)

    def forward(self, batch: Batch, sampling: float, stored: bool) -> dict[str, Tensor]:
        weights, streams = self._weights, self._encode(batch, stored)
        losses, _ = self._token_losses(batch, streams, weights.label_smoothing, sampling)
        encoded, mask, middle, _ = side_by_side(streams)
        if self.middle_output:
            logits = self.middle_output(F.layer_norm(middle, middle.shape[-1:]))
            losses["intermediate_ctc"] = weights.intermediate_ctc * _ctc(
                logits, mask, batch.targets
            )
        steps = mask.shape[1] // batch.frames.shape[1]
        hidden, frames = encoded[mask], batch.frames.repeat_interleave(steps, 1)[mask]
        if head := self.state_output or self.recognizer.state_output:
            loss = _cross_entropy(head(hidden), batch.states[frames], weights.label_smoothing)
            losses["word_states"] = weights.word_states * loss
        if self.sound_output:
            spectra = batch.spectra[frames]
            heard = ~spectra[:, 0].isnan()
            errors = (self.sound_output(hidden[heard]) - spectra[heard]).abs()
            losses["sound"] = weights.sound * errors.sum() / max(errors.numel(), 1)
        return losses

    def measure(self, batch: Batch) -> tuple[float, Tensor]:
        """The loss per token, and the logits of CTC or, without it, of the decoder."""
        losses, logits = self._token_losses(batch, self._encode(batch, False), 0, 0)
        return sum(loss.item() for loss in losses.values()), logits

    def _encode(self, batch: Batch, stored: bool) -> list[Stream]:
        """The streams of each sentence."""
        features = {}
        for sense, frontend, _ in self.recognizer.paths():
            if (clips := batch.clips.get(sense)) is not None:
                present = batch.present[sense]
                shown = length_mask(batch.clip_lengths[present], clips.shape[1])
                clips = moved(clips, batch.moves) if sense == "video" else clips
                vectors = clips if stored and sense == "video" else frontend(clips, shown)
                frames = unpack(vectors[shown], present.repeat_interleave(batch.clip_lengths))
                features[sense] = F.embedding(batch.frames, frames)
        return self.recognizer.encode(features, length_mask(batch.lengths, batch.frames.shape[1]))

    def _token_losses(
        self, batch: Batch, streams: list[Stream], smoothing: float, sampling: float
    ) -> tuple[dict[str, Tensor], Tensor]:
        recognizer, losses = self.recognizer, {}
        if recognizer.decoder:
            logits = recognizer.decoder(batch.inputs, streams, sampling)
            loss = _cross_entropy(logits, batch.targets, smoothing)
            losses["attention"] = self._weights.attention * loss
        if recognizer.ctc_output:
            joined = side_by_side(streams)
            logits = recognizer.ctc_output(joined.hidden)
            losses["ctc"] = _ctc(logits, joined.mask, batch.targets) * self._weights.ctc
        return losses, logits


def _ctc(logits: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
    """Per token. `targets` are the decoder's, which end with `END`."""
    sizes, steps = (targets != NO_TARGET).sum(1) - 1, logits.float().log_softmax(-1).transpose(0, 1)
    loss = F.ctc_loss(steps, targets.clamp(min=0), mask.sum(1), sizes, BLANK, "sum")
    return loss / sizes.sum().clamp(min=1)


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The mean over the targets that there are, which may be none."""
    total = F.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), reduction="sum", label_smoothing=smoothing
    )
    return total / (targets != NO_TARGET).sum().clamp(min=1)
