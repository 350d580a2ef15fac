"""What the decoders share: scheduled sampling."""

import torch
from torch import Tensor


def mix_in_guesses(tokens: Tensor, logits: Tensor, chance: float) -> Tensor:
    """Replace each of `tokens`, by `chance`, with a draw from the logits that predicted it."""
    drawn = (logits.detach().float() - torch.empty_like(logits).exponential_().log()).argmax(-1)
    return torch.where(torch.rand(tokens.shape, device=tokens.device) < chance, drawn, tokens)
