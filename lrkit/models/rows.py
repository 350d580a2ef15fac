"""A search's rows on a device: getting them there and back, and grouping them by utterance."""

import numpy as np
import torch
from torch import Tensor

from lrkit.models.padding import upload

CPU = torch.device("cpu")


def on_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Without waiting for the device's earlier work. A tensor stays where it is."""
    if isinstance(values, Tensor):
        return values
    return upload(torch.as_tensor(values), device)


class Groups:
    """For rows whose `owners`, in rising order, are the numbers of their utterances."""

    def __init__(self, owners: np.ndarray, device: torch.device, with_gaps: bool = False):
        """`with_gaps`, the utterances without rows between the first and the last have groups."""
        self.owners, self._device = owners, device
        counts = np.bincount(owners)
        self.utterances = np.arange(owners[0], len(counts)) if with_gaps else counts.nonzero()[0]
        counts = counts[self.utterances]
        self._shape, self._places = (len(counts), int(counts.max())), None
        if counts.min() < counts.max():
            spare = self._shape[1] - counts
            gaps = (spare.cumsum() - spare).repeat(counts)
            self._places = on_device(np.arange(len(owners)) + gaps, device)

    def fold(self, rows: Tensor, fill: float = 0) -> Tensor:
        """(rows, width) to (utterances, most rows, width)."""
        if self._places is not None:
            padded = rows.new_full((self._shape[0] * self._shape[1], rows.shape[-1]), fill)
            rows = padded.index_copy_(0, self._places, rows)
        return rows.unflatten(0, self._shape)

    def unfold(self, folded: Tensor) -> Tensor:
        rows = folded.flatten(0, 1)
        return rows if self._places is None else rows.index_select(0, self._places)

    def narrow(self, by_utterance: Tensor, before: Groups) -> Tensor:
        """Drop the utterances of `before` that have no rows now."""
        if len(before.utterances) == len(self.utterances):
            return by_utterance
        kept = np.searchsorted(before.utterances, self.utterances)
        return by_utterance.index_select(0, on_device(kept, self._device))
