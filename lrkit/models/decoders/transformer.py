"""A Transformer decoder."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.models.attention import Attention, feed_forward, sinusoids, with_positions
from lrkit.models.decoders.common import mix_in_guesses
from lrkit.models.decoders.settings import TransformerDecoderSettings
from lrkit.models.linear import Linear
from lrkit.models.rows import Groups, on_device
from lrkit.models.scorer import Scorer, State
from lrkit.models.stream import Stream
from lrkit.text.tokens import END

Source = tuple[Tensor, Tensor]
"""A stream's keys and values for one block, and the log of its mask."""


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
        self,
        hidden: Tensor,
        sources: Sequence[Source],
        mask: Tensor | None = None,
        cache: Tensor | None = None,
        groups: Groups | None = None,
    ) -> Tensor:
        """In a search, `cache` has the keys and values so far, and a last place for this step's."""
        normed = self.norms[0](hidden)
        own = self.self_attention.key_value(normed)
        if cache is not None:
            cache[:, -1:], own = own, cache
        hidden = hidden + self.dropout(self.self_attention(normed, own, mask))
        # Hypotheses about one utterance are folded into one row of queries for its keys.
        queries = groups.fold(self.norms[1](hidden)[:, 0]) if groups else self.norms[1](hidden)
        pairs = zip(self.source_attentions, sources, strict=True)
        found = (attention(queries, *source) for attention, source in pairs)
        attended = [
            hidden + self.dropout(groups.unfold(f)[:, None] if groups else f) for f in found
        ]
        if len(attended) == 1:  # as below, in fewer kernels
            return attended[0] + self.dropout(self.feed_forward(self.norms[2](attended[0])))
        contexts = torch.stack(attended, -2)
        change = self.feed_forward(self.norms[2](contexts).flatten(-2))
        return contexts.mean(-2) + self.dropout(change)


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
        self.output = Linear(width, tokens)

    def forward(self, inputs: Tensor, streams: Sequence[Stream], sampling: float = 0) -> Tensor:
        """Teacher forcing: (batch, length) tokens to (batch, length, tokens) logits."""
        if sampling:  # in two passes, which keeps the steps parallel (Mihaylova and Martins, 2019)
            guessed = mix_in_guesses(inputs[:, 1:], self(inputs, streams)[:, :-1], sampling)
            inputs = torch.cat([inputs[:, :1], guessed], 1)
        positions = torch.arange(inputs.shape[1], device=inputs.device)
        hidden = self.embed(inputs, sinusoids(positions, self.width))
        causal = positions[:, None] >= positions
        for block, sources in zip(self.layers, self.sources(streams), strict=True):
            hidden = block(hidden, sources, causal)
        return self.output(self.norm(hidden))

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """`positions` are their sinusoids."""
        return self.embedding(tokens) * self._gain + positions

    def sources(self, streams: Sequence[Stream]) -> list[list[Source]]:
        """For each block, what it attends to."""
        placed = [with_positions(s.hidden) if self._source_positions else s.hidden for s in streams]
        masks = [s.mask[:, None, None].to(s.hidden.dtype).log() for s in streams]
        return [
            [
                (attention.key_value(hidden), mask)
                for attention, hidden, mask in zip(b.source_attentions, placed, masks, strict=True)
            ]
            for b in self.layers
        ]

    def scorer(self, streams: Sequence[Stream]) -> Scorer:
        return TransformerScorer(self, streams)


class TransformerScorer(Scorer):
    """Its memory is the groups, their sources, and each layer's keys and values so far."""

    def __init__(self, decoder: TransformerDecoder, streams: Sequence[Stream]):
        self._decoder, self._streams, self._device = decoder, streams, streams[0].hidden.device
        self._positions = torch.empty(0)

    @torch.inference_mode()
    def start(self, utterances: int) -> State:
        decoder, groups = self._decoder, Groups(np.arange(utterances), self._device)
        nothing = self._streams[0].hidden.new_zeros(utterances, 0, 2 * decoder.width)
        memory = groups, decoder.sources(self._streams), [nothing] * len(decoder.layers)
        return self.extend(State(np.empty(0), memory), groups.owners, np.full(utterances, END))

    @torch.inference_mode()
    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        decoder, (before, sources, pasts) = self._decoder, state.memory
        groups = Groups(before.owners[rows], self._device)
        sources = [
            [tuple(groups.narrow(part, before) for part in source) for source in layer]
            for layer in sources
        ]
        chosen, said = on_device(np.stack([rows, tokens]), self._device)
        if (length := pasts[0].shape[1]) >= len(self._positions):
            ahead = torch.arange(2 * length + 64, device=self._device)
            self._positions = sinusoids(ahead, decoder.width)
        hidden, caches = decoder.embed(said[:, None], self._positions[length]), []
        for block, attended, past in zip(decoder.layers, sources, pasts, strict=True):
            caches.append(past.new_empty(len(rows), length + 1, past.shape[2]))
            torch.index_select(past, 0, chosen, out=caches[-1][:, :-1])
            hidden = block(hidden, attended, None, caches[-1], groups)
        scores = decoder.output(decoder.norm(hidden[:, 0])).log_softmax(-1)
        return State(scores, (groups, sources, caches))
