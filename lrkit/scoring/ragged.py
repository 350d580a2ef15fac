"""Many sequences in one array, so that a test set is handled without a loop over its words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    """(..., items): the sequences end to end."""
    lengths: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Ragged], places: Sequence[np.ndarray]) -> Ragged:
        """Gather parts, given where each of their sequences belongs."""
        values = np.concatenate([part.values for part in parts], axis=-1)
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(values, lengths).take(np.argsort(np.concatenate(places)))

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each sequence starts, and then where the last one ends."""
        return np.concatenate([[0], self.lengths.cumsum()])

    @property
    def owners(self) -> np.ndarray:
        """For each item, the number of its sequence."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[..., self.bounds[index] : self.bounds[index + 1]]

    def take(self, indices: np.ndarray) -> Ragged:
        lengths = self.lengths[indices]
        items = (self.bounds[indices] - lengths.cumsum() + lengths).repeat(lengths)
        items += np.arange(len(items))
        return Ragged(self.values.take(items, axis=-1), lengths)

    def padded(self) -> np.ndarray:
        """(..., sequences, longest), filled up with 0."""
        used = np.arange(self.lengths.max(initial=0)) < self.lengths[:, None]
        table = np.zeros((*self.values.shape[:-1], *used.shape), self.values.dtype)
        table[..., used] = self.values
        return table
