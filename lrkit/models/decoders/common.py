"""What the decoders share: hypotheses grouped by utterance, and scheduled sampling."""

import numpy as np
import torch
from torch import Tensor


class Groups:
    """For rows whose `owners`, in rising order, are the numbers of their utterances."""

    def __init__(self, owners: np.ndarray, device: torch.device):
        self.owners = owners
        self.utterances, starts, counts = np.unique(owners, return_index=True, return_counts=True)
        self._shape = len(counts), int(counts.max())
        gaps = np.arange(len(counts)) * self._shape[1] - starts
        self._places = torch.from_numpy(np.arange(len(owners)) + gaps.repeat(counts)).to(device)

    def fold(self, rows: Tensor) -> Tensor:
        """(rows, width) to (utterances, most rows, width)."""
        padded = rows.new_zeros(self._shape[0] * self._shape[1], rows.shape[-1])
        return padded.index_copy_(0, self._places, rows).unflatten(0, self._shape)

    def unfold(self, folded: Tensor) -> Tensor:
        return folded.flatten(0, 1).index_select(0, self._places)

    def narrow(self, by_utterance: Tensor, before: Groups) -> Tensor:
        """Drop the utterances of `before` that have no rows now."""
        if len(before.utterances) == len(self.utterances):
            return by_utterance
        return by_utterance[np.searchsorted(before.utterances, self.utterances).tolist()]


def mix_in_guesses(tokens: Tensor, logits: Tensor, chance: float) -> Tensor:
    """Replace each of `tokens`, by `chance`, with a draw from the logits that predicted it."""
    drawn = (logits.detach().float() - torch.empty_like(logits).exponential_().log()).argmax(-1)
    return torch.where(torch.rand(tokens.shape, device=tokens.device) < chance, drawn, tokens)
