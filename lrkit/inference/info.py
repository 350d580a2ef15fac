"""What a system or a trained model is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from lrkit.core.errors import UsageError
from lrkit.experiment.config import Size, load_config
from lrkit.experiment.model_dir import ModelDir, build_network
from lrkit.experiment.weights import Uninitialised, count_parameters
from lrkit.text.tokens import Tokenizer


def describe(name: str, size: Size = "paper", changes: Sequence[str] = ()) -> dict[str, Any]:
    """A system's parameters are counted at its published vocabulary, without auxiliary heads."""
    if (model := ModelDir(Path(name))).started:
        if changes:
            raise UsageError(f"{name} is a trained model, so --set cannot change it")
        config, kind, tokens = model.config, model.card.kind, len(model.tokenizer)
        network: nn.Module = model.load(kind)
    else:
        config = load_config(name, size, changes)
        kind, tokens = config.kind, config.tokens.published or config.tokens.size
        with Uninitialised():
            network = build_network(kind, config, Tokenizer(config.tokens.unit, [""] * tokens))
    parameters = count_parameters(network)
    vocabulary = {} if kind == "sync_network" else {"tokens": tokens}
    return {"kind": kind, "parameters": parameters, **vocabulary, "config": config.plain()}
