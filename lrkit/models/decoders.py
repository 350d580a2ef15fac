"""Attention decoders. Each reads a whole target in training and is a scorer in a search."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.settings import Settings
from lrkit.models.padding import length_mask
from lrkit.models.scorer import Scorer, State
from lrkit.text.tokens import END


class TransformerDecoderSettings(Settings):
    kind: Literal["transformer"] = "transformer"
    layers: PositiveInt = 1
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 320
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, width: int, tokens: int) -> "TransformerDecoder":
        return TransformerDecoder(self, width, tokens)


DecoderSettings = TransformerDecoderSettings


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(..., width) encodings of integer positions."""
    rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * -math.log(1e4) / width)
    angles = positions[..., None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :width]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int):
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, inputs: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
        """`keys_values` is (batch, source, 2 width), from `key_value`. `mask` is true to attend."""
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(inputs), *keys_values.chunk(2, -1))
        )
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        return self.merge(attended.transpose(1, 2).flatten(2))


class DecoderBlock(nn.Module):
    def __init__(self, settings: TransformerDecoderSettings, width: int):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.self_attention = Attention(width, settings.heads)
        self.source_attention = Attention(width, settings.heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, settings.feed_forward),
            nn.ReLU(),
            nn.Linear(settings.feed_forward, width),
        )
        self.dropout = nn.Dropout(settings.dropout)

    def forward(
        self, hidden: Tensor, past: Tensor, mask: Tensor, source: Tensor, source_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the new hidden states, and their keys and values for later steps."""
        normed = self.norms[0](hidden)
        own = self.self_attention.key_value(normed)
        hidden = hidden + self.dropout(self.self_attention(normed, torch.cat([past, own], 1), mask))
        # Hypotheses about one utterance are folded into one row of queries for its keys.
        queries = self.norms[1](hidden).reshape(len(source), -1, hidden.shape[-1])
        attended = self.source_attention(queries, source, source_mask).reshape(hidden.shape)
        hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(self.norms[2](hidden))), own


class TransformerDecoder(nn.Module):
    def __init__(self, settings: TransformerDecoderSettings, width: int, tokens: int):
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(tokens, width)
        self.blocks = nn.ModuleList(DecoderBlock(settings, width) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, tokens)

    def forward(self, inputs: Tensor, encoded: Tensor, mask: Tensor) -> Tensor:
        """Teacher forcing: (batch, length) tokens to (batch, length, tokens) logits."""
        batch, length = inputs.shape
        positions = torch.arange(length, device=inputs.device)
        hidden = self.embed(inputs, positions)
        causal = positions[:, None] >= positions
        for block, source in zip(self.blocks, self.sources(encoded), strict=True):
            past = source.new_zeros(batch, 0, 2 * self.width)
            hidden, _ = block(hidden, past, causal, source, mask[:, None, None])
        return self.output(self.norm(hidden))

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.embedding(tokens) + sinusoids(positions, self.width)

    def sources(self, encoded: Tensor) -> list[Tensor]:
        """Each block's keys and values for (batch, time, width) encoder outputs."""
        times = torch.arange(encoded.shape[1], device=encoded.device)
        placed = encoded + sinusoids(times, self.width)
        return [block.source_attention.key_value(placed) for block in self.blocks]  # type: ignore

    def scorer(self, encoded: Tensor) -> Scorer:
        """For one utterance's (time, width) encoder output."""
        return DecoderScorer(self, encoded)


class DecoderScorer:
    """Its memory is the (length, layers, 2 width) keys and values of the tokens so far."""

    @torch.inference_mode()
    def __init__(self, decoder: TransformerDecoder, encoded: Tensor):
        self._decoder = decoder
        self._sources = decoder.sources(encoded[None])
        nothing = encoded.new_zeros(0, len(decoder.blocks), 2 * decoder.width)
        self._start = self._step([nothing], [END])[0]

    def start(self) -> State:
        return self._start

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        return self._step([state.memory for state in states], tokens)

    @torch.inference_mode()
    def _step(self, pasts: list[Tensor], tokens: Sequence[int]) -> list[State]:
        decoder, past = self._decoder, pad_sequence(pasts, batch_first=True)
        lengths = torch.tensor([len(memory) for memory in pasts], device=past.device)
        mask = F.pad(length_mask(lengths, past.shape[1]), (0, 1), value=True)[:, None, None]
        hidden = decoder.embed(torch.tensor(tokens, device=past.device), lengths)[:, None]
        added = []
        for layer, (block, source) in enumerate(zip(decoder.blocks, self._sources, strict=True)):
            hidden, own = block(hidden, past[:, :, layer], mask, source, None)
            added.append(own)
        scores = decoder.output(decoder.norm(hidden[:, 0])).log_softmax(-1).cpu().numpy()
        rows = zip(scores, pasts, torch.stack(added, 2), strict=True)
        return [State(row, torch.cat([before, own])) for row, before, own in rows]
