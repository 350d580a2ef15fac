"""Keeping parts of a network as they are."""

from collections.abc import Collection

from torch import nn

from lrkit.core.errors import UsageError


def find_parts(network: nn.Module, part: str) -> list[nn.Module]:
    """The outermost modules whose dotted names end so, as in `frontend` or `encoder.blocks.0`."""
    found = {name: m for name, m in network.named_modules() if f".{name}".endswith(f".{part}")}
    depth = min((name.count(".") for name in found), default=0)
    return [module for name, module in found.items() if name.count(".") == depth]


def check_parts(network: nn.Module, parts: Collection[str]) -> None:
    for part in parts:
        if not find_parts(network, part):
            raise UsageError(f"freeze: the network has no part '{part}'")
    train_all_but(network, parts)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UsageError(f"freeze: with {', '.join(parts)} frozen, nothing is left to train")


def train_all_but(network: nn.Module, parts: Collection[str]) -> None:
    """A frozen part also keeps its batch-norm statistics, and has no dropout."""
    network.train().requires_grad_(True)
    for part in parts:
        for module in find_parts(network, part):
            module.eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.RNNBase):
            module.train()  # in evaluation mode, cuDNN passes no gradient to the layers below
