"""Starting a network from another model's layers."""

import re
from collections.abc import Iterable

from torch import nn

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.experiment.config import Config, differences
from lrkit.experiment.model_dir import ModelDir
from lrkit.text.tokens import Tokenizer

TOKEN_LAYERS = ("output.", "embedding.")
MEMBER = re.compile(r"^members\.\d+\.")
READERS = {"fusion", "decoder", "ctc_output", "state_output"}
"""The parts that read the streams, so that their sizes change with the modality."""


def parts_of(weights: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(MEMBER.sub("", name).partition(".")[0] for name in weights))


def initialise(network: nn.Module, config: Config, tokenizer: Tokenizer, start: ModelDir) -> None:
    """Take every layer that both have. Layers that depend on the tokens need the same tokens."""
    geometry = {"width", "height", "colour", "span", "drop"}
    old, new = (c.crop.model_dump(include=geometry) for c in (start.config, config))
    both_see = all("video" in c.model.senses for c in (start.config, config))
    if both_see and (changed := differences(old, new, "crop")):
        raise LrkitError(f"{start.path}: it was trained on other crops ({some(changed)})")
    own, same_tokens = network.state_dict(), start.tokenizer.tokens == tokenizer.tokens
    weights, taken = start.weights(), {}
    # A member that `start` lacks takes its layers from the first that it has.
    layers = {MEMBER.sub("", name): tensor for name, tensor in reversed(weights.items())}
    for name in own:
        tensor = weights.get(name, layers.get(MEMBER.sub("", name)))
        if tensor is not None and (same_tokens or not any(part in name for part in TOKEN_LAYERS)):
            taken[name] = tensor
    misfits = [name for name in taken if taken[name].shape != own[name].shape]
    if not READERS.issuperset(parts_of(misfits)):
        raise LrkitError(f"{start.path}: its layers have other sizes ({some(misfits)})")
    if resized := sorted({name.rpartition(".")[0] for name in misfits}):
        log.info("new, since %s has them in other sizes: %s", start.path, some(resized))
        taken = {name: taken[name] for name in taken if name.rpartition(".")[0] not in resized}
    if not taken:
        raise LrkitError(f"{start.path}: it has no layer in common with this system")
    network.load_state_dict(taken, strict=False)
    log.info("starting from the %s of %s", ", ".join(parts_of(taken)), start.path)
