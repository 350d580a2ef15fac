"""A recurrent decoder with an additive attention for each stream: WLAS's speller, and LipMVA's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.models.decoders.common import mix_in_guesses
from lrkit.models.decoders.settings import RecurrentDecoderSettings
from lrkit.models.probe import show
from lrkit.models.rows import Groups, on_device
from lrkit.models.scorer import Scorer, State
from lrkit.models.stream import Stream
from lrkit.text.tokens import END


class Source(NamedTuple):
    keys: Tensor
    values: Tensor
    padding: Tensor
    """(batch, steps): 0 on real steps and minus infinity on the others."""


class AdditiveAttention(nn.Module):
    def __init__(self, queries: int, values: int, hidden: int, shown_as: str):
        super().__init__()
        self._shown_as = shown_as
        self.query, self.key = nn.Linear(queries, hidden, bias=False), nn.Linear(values, hidden)
        self.energy = nn.Parameter(torch.randn(hidden) / hidden**0.5)

    def source(self, stream: Stream) -> Source:
        return Source(self.key(stream.hidden), stream.hidden, stream.mask.float().log())

    def forward(self, state: Tensor, source: Source, groups: Groups | None) -> Tensor:
        """The (batch, values) context. With `groups`, a row of `source` serves several states."""
        queries = groups.fold(self.query(state)) if groups else self.query(state)[:, None]
        mixed = (source.keys[:, None] + queries[:, :, None]).tanh()
        energies = mixed @ self.energy + source.padding[:, None]
        show(self._shown_as, lambda: energies.log_softmax(-1)[:, None])
        contexts = energies.softmax(-1) @ source.values
        return groups.unfold(contexts) if groups else contexts[:, 0]


class RecurrentDecoder(nn.Module):
    """Its memory is a list: each layer's hidden state, any cell states, and the last contexts."""

    def __init__(self, settings: RecurrentDecoderSettings, streams: int, width: int, tokens: int):
        super().__init__()
        self._settings, contexts = settings, streams * width
        self.embedding = nn.Embedding(tokens, settings.embedding)
        cell = nn.LSTMCell if settings.cell == "lstm" else nn.GRUCell
        sizes = [settings.embedding + contexts] + [settings.width] * (settings.layers - 1)
        self.cells = nn.ModuleList(cell(size, settings.width) for size in sizes)
        self._attentions = [
            AdditiveAttention(settings.width, width, settings.attention, f"attention {stream}")
            for stream in range(streams)
        ]
        self.attentions = nn.ModuleList(self._attentions)
        self.dropout, self.dense = nn.Dropout(settings.dropout), nn.Sequential()
        if hidden := settings.output_hidden:
            self.dense.extend([nn.Linear(settings.width + contexts, hidden), nn.ReLU()])
        self.output = nn.Linear(hidden or settings.width + contexts, tokens)

    def forward(self, inputs: Tensor, streams: Sequence[Stream], sampling: float = 0) -> Tensor:
        """Teacher forcing: (batch, length) tokens to (batch, length, tokens) logits."""
        sources, memory = self.begin(streams)
        readouts: list[Tensor] = []
        for tokens in inputs.unbind(1):
            if sampling and readouts:
                tokens = mix_in_guesses(tokens, self.logits(readouts[-1]), sampling)
            readout, memory = self.step(tokens, memory, sources)
            readouts.append(readout)
        return self.logits(torch.stack(readouts, 1))

    def begin(self, streams: Sequence[Stream]) -> tuple[list[Source], list[Tensor]]:
        """Start from recurrent encoders' final states, side by side, as far as they fit."""
        settings, some = self._settings, streams[0].hidden
        states = some.new_zeros(len(some), settings.layers, 2, settings.width)
        if finals := [stream.final for stream in streams if stream.final is not None]:
            given = torch.cat(finals, -1)[:, : settings.layers, :, : settings.width]
            states[:, : given.shape[1], :, : given.shape[3]] = given
        kinds = states.unbind(2)[: 2 if settings.cell == "lstm" else 1]
        contexts = some.new_zeros(len(some), len(streams) * some.shape[-1])
        sources = [a.source(stream) for a, stream in zip(self._attentions, streams, strict=True)]
        return sources, [*(layer for kind in kinds for layer in kind.unbind(1)), contexts]

    def step(
        self,
        tokens: Tensor,
        memory: Sequence[Tensor],
        sources: Sequence[Source],
        groups: Groups | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """What `logits` reads, and the next memory."""
        after, depth = list(memory), len(self.cells)
        hidden = torch.cat([self.embedding(tokens), memory[-1]], -1)
        for layer, cell in enumerate(self.cells):
            if isinstance(cell, nn.LSTMCell):
                states = memory[layer], memory[depth + layer]
                after[layer], after[depth + layer] = cell(hidden, states)
            else:
                after[layer] = cell(hidden, memory[layer])
            hidden = self.dropout(after[layer])
        pairs = zip(self._attentions, sources, strict=True)
        after[-1] = torch.cat([attend(hidden, source, groups) for attend, source in pairs], -1)
        return torch.cat([hidden, after[-1]], -1), after

    def logits(self, readouts: Tensor) -> Tensor:
        return self.output(self.dense(readouts))

    def scorer(self, streams: Sequence[Stream]) -> Scorer:
        return RecurrentScorer(self, streams)


class RecurrentScorer(Scorer):
    """Its memory is the groups, their sources, and the decoder's."""

    def __init__(self, decoder: RecurrentDecoder, streams: Sequence[Stream]):
        self._decoder, self._streams, self._device = decoder, streams, streams[0].hidden.device

    @torch.inference_mode()
    def start(self, utterances: int) -> State:
        groups = Groups(np.arange(utterances), self._device)
        first = State(np.empty(0), (groups, *self._decoder.begin(self._streams)))
        return self.extend(first, groups.owners, np.full(utterances, END))

    @torch.inference_mode()
    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        before, sources, memory = state.memory
        groups = Groups(before.owners[rows], self._device)
        sources = [Source(*(groups.narrow(part, before) for part in source)) for source in sources]
        chosen, said = on_device(np.stack([rows, tokens]), self._device)
        readouts, after = self._decoder.step(said, [m[chosen] for m in memory], sources, groups)
        scores = self._decoder.logits(readouts).log_softmax(-1)
        return State(scores, (groups, sources, after))
