"""A classifier of word clips, whose front end then starts a recogniser."""

from torch import Tensor, nn

from lrkit.media.crop import CropSettings
from lrkit.models.encoders import EncoderSettings
from lrkit.models.frontends import FrontendSettings
from lrkit.models.padding import length_mask

UNMARKED, OUTSIDE, INSIDE = range(3)
"""What is known of a frame and the word's boundaries."""


class WordClassifier(nn.Module):
    def __init__(
        self,
        frontend: FrontendSettings,
        backend: EncoderSettings,
        crop: CropSettings,
        width: int,
        words: int,
        boundaries: bool,
    ):
        super().__init__()
        self.frontend = frontend.build(crop, width)
        self.backend = backend.build(self.frontend.outputs, width)
        self.output = nn.Linear(self.backend.outputs, words)
        self.marks = nn.Embedding(3, self.frontend.outputs, UNMARKED) if boundaries else None

    def forward(self, video: Tensor, lengths: Tensor, marks: Tensor) -> Tensor:
        """(batch, time, channels, height, width) pixels and their marks to (batch, words)."""
        mask = length_mask(lengths, video.shape[1], video.device)
        features = self.frontend(video, mask)
        if self.marks:
            features = features + self.marks(marks)
        hidden, mask, *_ = self.backend(features, mask)
        return self.output((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
