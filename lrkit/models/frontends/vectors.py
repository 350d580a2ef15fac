"""The front end for features that another toolkit made."""

from torch import Tensor, nn

from lrkit.models.frontends.base import Frontend
from lrkit.models.padding import pack, unpack


class Vectors(Frontend):
    """Standardises each column, since nothing is known of its scale, and projects them."""

    def __init__(self, columns: int, width: int):
        super().__init__()
        self.outputs = width
        self.norm, self.projection = nn.BatchNorm1d(columns), nn.Linear(columns, width)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        return unpack(self.projection(self.norm(pack(vectors, mask))), mask)
