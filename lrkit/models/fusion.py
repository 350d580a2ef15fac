"""Joining the encodings of lips and audio into one."""

from collections.abc import Sequence

from torch import nn

from lrkit.models.padding import pack, unpack
from lrkit.models.settings import FusionSettings
from lrkit.models.stream import Stream, side_by_side


class Fusion(nn.Module):
    def __init__(self, settings: FusionSettings, streams: int, inputs: int, width: int):
        super().__init__()
        self.projection = nn.Sequential()
        if streams > 1:
            inputs *= streams
            if hidden := settings.hidden:
                self.projection.extend(
                    [nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]
                )
            self.projection.append(nn.Linear(hidden or inputs, width))
            inputs = width
        self.encoder = settings.encoder.build(inputs, width) if settings.encoder else None
        self.outputs = self.encoder.outputs if self.encoder else inputs

    def forward(self, streams: Sequence[Stream]) -> Stream:
        """Its `middle` is that of the streams, side by side."""
        joined = side_by_side(streams)
        if self.projection:
            projected = self.projection(pack(joined.hidden, joined.mask))
            joined = joined._replace(hidden=unpack(projected, joined.mask))
        if not self.encoder:
            return joined
        encoded = self.encoder(joined.hidden, joined.mask)
        steps = encoded.mask.shape[1] // joined.mask.shape[1]
        return encoded._replace(middle=joined.middle.repeat_interleave(steps, 1))
