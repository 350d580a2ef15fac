"""What a recogniser is trained to do: CTC, attention, and dense auxiliary targets."""

import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.experiment.config import Config
from lrkit.features.spectra import SPECTRUM_SIZE
from lrkit.models.padding import length_mask
from lrkit.models.recognizer import Recognizer, word_state_classes
from lrkit.tasks.recognition_data import Batch
from lrkit.tasks.teacher_forcing import NO_TARGET
from lrkit.text.tokens import BLANK


class RecognitionLoss(nn.Module):
    """Holds the heads that only training needs, which keeps them out of the model's files."""

    def __init__(self, recognizer: Recognizer, config: Config, state_words: int):
        super().__init__()
        self.recognizer, self._weights = recognizer, config.train.loss
        width, parts = config.model.width, config.model.word_states
        self.state_output = None
        if parts and not recognizer.state_output:
            self.state_output = nn.Linear(width, word_state_classes(state_words, parts))
        self.sound_output = nn.Linear(width, SPECTRUM_SIZE) if self._weights.sound else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        weights, (encoded, mask) = self._weights, self._encode(batch)
        losses, _ = self._token_losses(batch, encoded, mask, weights.label_smoothing)
        hidden, frames = encoded[mask], batch.frames[mask]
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
        losses, logits = self._token_losses(batch, *self._encode(batch), smoothing=0)
        return sum(loss.item() for loss in losses.values()), logits

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The encoder's output for each sentence, and its mask."""
        shown = length_mask(batch.clip_lengths, batch.video.shape[1])
        frames = self.recognizer.frontend(batch.video, shown)[shown]
        mask = length_mask(batch.lengths, batch.frames.shape[1])
        return self.recognizer.encoder(F.embedding(batch.frames, frames), mask), mask

    def _token_losses(
        self, batch: Batch, encoded: Tensor, mask: Tensor, smoothing: float
    ) -> tuple[dict[str, Tensor], Tensor]:
        recognizer, losses = self.recognizer, {}
        if recognizer.decoder:
            logits = recognizer.decoder(batch.inputs, encoded, mask)
            loss = _cross_entropy(logits, batch.targets, smoothing)
            losses["attention"] = self._weights.attention * loss
        if recognizer.ctc_output:
            logits = recognizer.ctc_output(encoded)
            sizes = (batch.targets != NO_TARGET).sum(1) - 1
            frames, targets = (
                logits.float().log_softmax(-1).transpose(0, 1),
                batch.targets.clamp(min=0),
            )
            loss = F.ctc_loss(frames, targets, batch.lengths, sizes, BLANK, "sum")
            losses["ctc"] = self._weights.ctc * loss / sizes.sum().clamp(min=1)
        return losses, logits


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The mean over the targets that there are, which may be none."""
    total = F.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), reduction="sum", label_smoothing=smoothing
    )
    return total / (targets != NO_TARGET).sum().clamp(min=1)
