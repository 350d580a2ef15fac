"""The front end for features that another toolkit made."""

from typing import ClassVar, Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from lrkit.core.settings import Settings
from lrkit.media.crop import CropSettings
from lrkit.models.frontends.base import Frontend, Pixels
from lrkit.models.padding import pack, unpack


class VectorSettings(Settings):
    """Training chooses this front end for features that are imported from Kaldi."""

    kind: Literal["vectors"] = "vectors"
    columns: PositiveInt
    pixels: ClassVar[Pixels] = "clip"

    def build(self, crop: CropSettings, width: int) -> Frontend:
        return Vectors(self.columns, width)


class Vectors(Frontend):
    """Standardises each column, since nothing is known of its scale, and projects them."""

    def __init__(self, columns: int, width: int):
        super().__init__()
        self.outputs = width
        self.norm, self.projection = nn.BatchNorm1d(columns), nn.Linear(columns, width)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        return unpack(self.projection(self.norm(pack(vectors, mask))), mask)
