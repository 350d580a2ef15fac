"""A classifier of word clips, whose front end then starts a recogniser."""

from torch import Tensor, nn

from lrkit.media.crop import CropSettings
from lrkit.models.encoders import EncoderSettings
from lrkit.models.frontends import FrontendSettings
from lrkit.models.padding import length_mask


class WordClassifier(nn.Module):
    def __init__(
        self,
        frontend: FrontendSettings,
        backend: EncoderSettings,
        crop: CropSettings,
        width: int,
        words: int,
    ):
        super().__init__()
        self.frontend = frontend.build(crop, width)
        self.backend = backend.build(self.frontend.outputs, width)
        self.output = nn.Linear(self.backend.outputs, words)

    def forward(self, video: Tensor, lengths: Tensor) -> Tensor:
        """(batch, time, channels, height, width) pixels to (batch, words) logits."""
        mask = length_mask(lengths, video.shape[1])
        hidden, mask, *_ = self.backend(self.frontend(video, mask), mask)
        return self.output((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
