"""`--init`: starting a network from another model's layers, also when their tokens differ."""

import re
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log
from lrkit.experiment.config import Config, differences
from lrkit.experiment.model_dir import ModelDir
from lrkit.models.recognizer import SILENCE, state_of
from lrkit.text.tokens import BLANK, Tokenizer

TOKEN_LAYERS = ("output.", "embedding.")
NEW = -1
"""In place of an old row. It picks the row that `_rearranged` puts last."""
MEMBER = re.compile(r"^members\.\d+\.")
READERS = {"fusion", "decoder", "ctc_output", "state_output"}
"""The parts that read the streams, so that their sizes change with the modality."""


def parts_of(weights: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(MEMBER.sub("", name).partition(".")[0] for name in weights))


def _depends_on_tokens(name: str) -> bool:
    return any(part in name for part in TOKEN_LAYERS)


def _old_rows(old: Tokenizer, new: Tokenizer) -> np.ndarray | None:
    """Each token's old id, or `NEW`. None between words and letters, where `a` is not `a`."""
    if (old.unit == "word") != (new.unit == "word"):
        return None
    ids = {token: number for number, token in enumerate(old.tokens)}
    return np.array([ids.get(token, NEW) for token in new.tokens])


def _state_rows(rows: np.ndarray, parts: int) -> np.ndarray:
    words = rows[BLANK + 1 :, None]
    return np.append(SILENCE, np.where(words == NEW, NEW, state_of(words, np.arange(parts), parts)))


def _rearranged(tensor: Tensor, rows: np.ndarray) -> Tensor:
    """A new token starts as the mean of the old, so that it is as likely as a usual one."""
    return torch.cat([tensor, tensor[BLANK + 1 :].mean(0, keepdim=True)])[torch.from_numpy(rows)]


def initialise(network: nn.Module, config: Config, tokenizer: Tokenizer, start: ModelDir) -> None:
    """Take every layer that both have. Layers that depend on the tokens need the same tokens.

    With `train.keep_tokens`, they take the rows of the tokens that both have.
    """
    geometry = {"width", "height", "colour", "span", "drop", "anchor"}
    old, new = (c.crop.model_dump(include=geometry) for c in (start.config, config))
    both_see = all("video" in c.model.modalities for c in (start.config, config))
    if both_see and (changed := differences(old, new, "crop")):
        raise LrkitError(f"{start.path}: it was trained on other crops ({some(changed)})")
    own, same_tokens = network.state_dict(), start.tokenizer.tokens == tokenizer.tokens
    weights, taken = start.weights(), {}
    rows = _old_rows(start.tokenizer, tokenizer) if config.train.keep_tokens else None
    # A member that `start` lacks takes its layers from the first that it has.
    layers = {MEMBER.sub("", name): tensor for name, tensor in reversed(weights.items())}
    for name in own:
        tensor = weights.get(name, layers.get(MEMBER.sub("", name)))
        if tensor is None:
            continue
        if same_tokens or not _depends_on_tokens(name):
            taken[name] = tensor
        elif rows is not None:
            parts = start.config.model.word_states if "state_output." in name else 0
            taken[name] = _rearranged(tensor, _state_rows(rows, parts) if parts else rows)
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
