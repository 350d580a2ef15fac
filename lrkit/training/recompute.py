"""Activation checkpointing: a block keeps only its inputs, and runs again in the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from lrkit.models.decoders.transformer import DecoderBlock
from lrkit.models.encoders.conformer import ConformerBlock
from lrkit.models.encoders.temporal_conv import TemporalBlock
from lrkit.models.encoders.transformer import TransformerBlock
from lrkit.models.frontends.conv_stack import ConvLayer
from lrkit.models.frontends.resnet import Block, ResNet

BLOCKS = Block, ConvLayer, ConformerBlock, TemporalBlock, TransformerBlock, DecoderBlock
RECOMPUTED: dict[type[nn.Module], str] = {ResNet: "first_maps"} | dict.fromkeys(BLOCKS, "forward")


def checkpoint_activations(network: nn.Module) -> None:
    """It learns the same as without."""
    for module in network.modules():
        if (name := RECOMPUTED.get(type(module))) and name not in vars(module):
            setattr(module, name, partial(_recomputed, getattr(type(module), name), module))


def _recomputed(method: Callable, module: nn.Module, *inputs: Any, **named: Any) -> Any:
    def contexts() -> tuple:
        return nullcontext(), _keeping_statistics(module)

    return checkpoint(method, module, *inputs, use_reentrant=False, context_fn=contexts, **named)


@contextmanager
def _keeping_statistics(module: nn.Module) -> Iterator[None]:
    """Batch norm would count the batch twice."""
    norms = [part for part in module.modules() if isinstance(part, _BatchNorm)]
    kept = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for norm, values in zip(norms, kept, strict=True):
            norm.momentum, norm.num_batches_tracked = values
