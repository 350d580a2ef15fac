"""What the encoders that are a stack of blocks have in common."""

from collections.abc import Iterable

from torch import Tensor, nn

from lrkit.models.stream import Stream


def run_blocks(blocks: Iterable[nn.Module], hidden: Tensor, mask: Tensor) -> Stream:
    levels = [hidden]
    for block in blocks:
        levels.append(block(levels[-1], mask))
    return Stream(levels[-1], mask, levels[(len(levels) - 1) // 2])


def over_time(convolution: nn.Conv2d, hidden: Tensor, mask: Tensor) -> Tensor:
    """Convolve (batch, time, width), which a 2-D kernel reads as channels-last, uncopied."""
    maps = (hidden * mask[..., None]).transpose(1, 2)[:, :, None]
    return convolution(maps)[:, :, 0].transpose(1, 2)


def depthwise(width: int, reach: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, (1, 2 * reach + 1), padding=(0, reach), groups=width)
