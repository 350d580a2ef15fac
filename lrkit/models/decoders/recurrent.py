"""A recurrent decoder with an additive attention for each stream: WLAS's speller, and LipMVA's."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from lrkit.core.settings import Settings
from lrkit.models.decoders.sampling import mix_in_guesses
from lrkit.models.probe import show
from lrkit.models.scorer import Scorer, State
from lrkit.models.stream import Stream
from lrkit.text.tokens import END


class RecurrentDecoderSettings(Settings):
    kind: Literal["recurrent"] = "recurrent"
    cell: Literal["gru", "lstm"] = "lstm"
    layers: PositiveInt = 3
    width: PositiveInt = 512
    embedding: PositiveInt = 512
    attention: PositiveInt = 256
    """The width of the attention's hidden layer."""
    output_hidden: NonNegativeInt = 0
    """The width of a ReLU layer before the output; 0 for none."""
    dropout: float = Field(0.1, ge=0, lt=1)

    def build(self, streams: int, width: int, tokens: int) -> "RecurrentDecoder":
        return RecurrentDecoder(self, streams, width, tokens)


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

    def forward(self, state: Tensor, source: Source) -> Tensor:
        """The (batch, values) context. A `source` of one row serves every row of `state`."""
        energies = (source.keys + self.query(state)[:, None]).tanh() @ self.energy + source.padding
        show(self._shown_as, lambda: energies.log_softmax(-1)[:, None, None])
        return (energies.softmax(-1)[:, None] @ source.values)[:, 0]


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
        self, tokens: Tensor, memory: Sequence[Tensor], sources: Sequence[Source]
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
        after[-1] = torch.cat([attention(hidden, source) for attention, source in pairs], -1)
        return torch.cat([hidden, after[-1]], -1), after

    def logits(self, readouts: Tensor) -> Tensor:
        return self.output(self.dense(readouts))

    def scorer(self, streams: Sequence[Stream]) -> Scorer:
        """For a batch of one utterance."""
        return RecurrentScorer(self, streams)


class RecurrentScorer:
    """Its memory is the decoder's, laid end to end in one vector."""

    @torch.inference_mode()
    def __init__(self, decoder: RecurrentDecoder, streams: Sequence[Stream]):
        self._decoder = decoder
        self._sources, memory = decoder.begin(streams)
        self._sizes = [part.shape[1] for part in memory]
        self._start = self._step(torch.cat(memory, 1), [END])[0]

    def start(self) -> State:
        return self._start

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        return self._step(torch.stack([state.memory for state in states]), tokens)

    @torch.inference_mode()
    def _step(self, memories: Tensor, tokens: Sequence[int]) -> list[State]:
        readouts, after = self._decoder.step(
            torch.tensor(tokens, device=memories.device),
            memories.split(self._sizes, 1),
            self._sources,
        )
        scores = self._decoder.logits(readouts).log_softmax(-1).cpu().numpy()
        return list(map(State, scores, torch.cat(after, 1)))
