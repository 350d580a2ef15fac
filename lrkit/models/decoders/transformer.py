"""A Transformer decoder."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.settings import Settings
from lrkit.models.attention import Attention, feed_forward, sinusoids, with_positions
from lrkit.models.decoders.sampling import mix_in_guesses
from lrkit.models.padding import length_mask
from lrkit.models.scorer import Scorer, State
from lrkit.models.stream import Stream
from lrkit.text.tokens import END

Source = tuple[Tensor, Tensor | None]
"""A stream's keys and values for one block, and its mask."""


class TransformerDecoderSettings(Settings):
    kind: Literal["transformer"] = "transformer"
    layers: PositiveInt = 1
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 320
    dropout: float = Field(0.1, ge=0, lt=1)
    source_positions: bool = True
    """Add positions to the encoder's outputs."""
    scale_embedding: bool = False
    """By the root of the width."""
    norm_epsilon: PositiveFloat = 1e-5

    def build(self, streams: int, width: int, tokens: int) -> "TransformerDecoder":
        return TransformerDecoder(self, streams, width, tokens)


class DecoderBlock(nn.Module):
    def __init__(self, settings: TransformerDecoderSettings, streams: int, width: int):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width, settings.norm_epsilon) for _ in range(3))
        self.self_attention = Attention(width, settings.heads)
        self.source_attentions = [
            Attention(width, settings.heads, f"attention {stream}") for stream in range(streams)
        ]
        self.source_attention = self.source_attentions[0]
        self.second_attention = self.source_attentions[1] if streams > 1 else None
        self.feed_forward = feed_forward(streams * width, settings.feed_forward, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(
        self, hidden: Tensor, past: Tensor, mask: Tensor, sources: Sequence[Source]
    ) -> tuple[Tensor, Tensor]:
        """Returns the new hidden states, and their keys and values for later steps."""
        normed = self.norms[0](hidden)
        own = self.self_attention.key_value(normed)
        hidden = hidden + self.dropout(self.self_attention(normed, torch.cat([past, own], 1), mask))
        # Hypotheses about one utterance are folded into one row of queries for its keys.
        queries = self.norms[1](hidden).reshape(len(sources[0][0]), -1, hidden.shape[-1])
        attended = [
            hidden + self.dropout(attention(queries, *source).reshape(hidden.shape))
            for attention, source in zip(self.source_attentions, sources, strict=True)
        ]
        contexts = torch.stack(attended, -2)
        change = self.feed_forward(self.norms[2](contexts).flatten(-2))
        return contexts.mean(-2) + self.dropout(change), own


class TransformerDecoder(nn.Module):
    def __init__(self, settings: TransformerDecoderSettings, streams: int, width: int, tokens: int):
        super().__init__()
        self.width, self._source_positions = width, settings.source_positions
        self.embedding = nn.Embedding(tokens, width)
        self._gain = width**0.5 if settings.scale_embedding else 1.0
        self.embedding.weight.data /= self._gain
        self.layers = [DecoderBlock(settings, streams, width) for _ in range(settings.layers)]
        self.blocks = nn.ModuleList(self.layers)
        self.norm = nn.LayerNorm(width, settings.norm_epsilon)
        self.output = nn.Linear(width, tokens)

    def forward(self, inputs: Tensor, streams: Sequence[Stream], sampling: float = 0) -> Tensor:
        """Teacher forcing: (batch, length) tokens to (batch, length, tokens) logits."""
        if sampling:  # in two passes, which keeps the steps parallel (Mihaylova and Martins, 2019)
            guessed = mix_in_guesses(inputs[:, 1:], self(inputs, streams)[:, :-1], sampling)
            inputs = torch.cat([inputs[:, :1], guessed], 1)
        batch, length = inputs.shape
        positions = torch.arange(length, device=inputs.device)
        hidden = self.embed(inputs, positions)
        causal = positions[:, None] >= positions
        for block, sources in zip(self.layers, self.sources(streams), strict=True):
            past = sources[0][0].new_zeros(batch, 0, 2 * self.width)
            hidden, _ = block(hidden, past, causal, sources)
        return self.output(self.norm(hidden))

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.embedding(tokens) * self._gain + sinusoids(positions, self.width)

    def sources(self, streams: Sequence[Stream]) -> list[list[Source]]:
        """For each block, what it attends to."""
        placed = [with_positions(s.hidden) if self._source_positions else s.hidden for s in streams]
        masks = [None if stream.mask.all() else stream.mask[:, None, None] for stream in streams]
        return [
            [
                (attention.key_value(hidden), mask)
                for attention, hidden, mask in zip(b.source_attentions, placed, masks, strict=True)
            ]
            for b in self.layers
        ]

    def scorer(self, streams: Sequence[Stream]) -> Scorer:
        """For a batch of one utterance."""
        return TransformerScorer(self, streams)


class TransformerScorer:
    """Its memory is the (length, layers, 2 width) keys and values of the tokens so far."""

    @torch.inference_mode()
    def __init__(self, decoder: TransformerDecoder, streams: Sequence[Stream]):
        self._decoder = decoder
        self._sources = decoder.sources(streams)
        nothing = streams[0].hidden.new_zeros(0, len(decoder.layers), 2 * decoder.width)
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
        for layer, (block, sources) in enumerate(zip(decoder.layers, self._sources, strict=True)):
            hidden, own = block(hidden, past[:, :, layer], mask, sources)
            added.append(own)
        scores = decoder.output(decoder.norm(hidden[:, 0])).log_softmax(-1).cpu().numpy()
        rows = zip(scores, pasts, torch.stack(added, 2), strict=True)
        return [State(row, torch.cat([before, own])) for row, before, own in rows]
