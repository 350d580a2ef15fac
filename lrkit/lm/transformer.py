"""A Transformer LM over a recogniser's tokens, as ESPnet arranges it, and its scorer."""

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.models.attention import sinusoids
from lrkit.models.encoders.conformer import NORM_EPSILON
from lrkit.models.encoders.transformer import TransformerBlock
from lrkit.models.rows import on_device
from lrkit.models.scorer import Scorer, State
from lrkit.models.settings import TransformerLmSettings
from lrkit.text.tokens import BLANK, END

GROUP = 64
"""How many neighbouring rows attend together, to all that any of them has said."""


class TransformerLm(nn.Module):
    def __init__(self, settings: TransformerLmSettings, tokens: int):
        super().__init__()
        self.width = width = settings.width
        self._positions = settings.positions
        self.embedding = nn.Embedding(tokens, settings.embedding)
        self.projection = nn.Sequential(
            nn.Linear(settings.embedding, width),
            nn.LayerNorm(width),
            nn.Dropout(settings.dropout),
            nn.ReLU(),
        )
        self.layers = [
            TransformerBlock(settings, width, NORM_EPSILON) for _ in range(settings.layers)
        ]
        self.blocks = nn.ModuleList(self.layers)
        self.norm = nn.LayerNorm(width, NORM_EPSILON)
        self.output = nn.Linear(width, tokens)

    def forward(self, tokens: Tensor) -> tuple[Tensor, None]:
        """(batch, length) tokens to the logits of what follows each. Unlike an RNN, no state."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        hidden, causal = self.embed(tokens, positions), positions[:, None] >= positions
        for block in self.layers:
            hidden = block.attend(hidden, causal)
        return self.output(self.norm(hidden)), None

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        hidden = self.projection(self.embedding(tokens))
        if not self._positions:
            return hidden
        return hidden * self.width**0.5 + sinusoids(positions, self.width)

    def scorer(self) -> Scorer:
        return TransformerLmScorer(self)


class TransformerLmScorer(Scorer):
    """The rows of a beam share most of their tokens, so they are kept as the nodes of a tree.

    Its memory is each layer's (nodes, 2 width) keys and values, and which nodes each row has.
    """

    def __init__(self, network: TransformerLm):
        self._network, self._device = network.eval(), network.output.weight.device

    @torch.inference_mode()
    def start(self, utterances: int) -> State:
        network, paths = self._network, np.ones((1, 1), bool)
        cache = network.output.weight.new_empty(len(network.layers), 1, 2 * network.width)
        scores = self._step(np.array([END]), cache, paths)
        return State(scores.expand(utterances, -1), (cache, paths.repeat(utterances, 0)))

    @torch.inference_mode()
    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        scores = state.bounds.index_select(0, self._tensor(rows))
        before, paths = state.memory[0], state.memory[1][rows]
        if not len(grown := np.flatnonzero(tokens != BLANK)):
            return State(scores, (before, paths))
        live = np.flatnonzero(paths.any(0))
        cache = before.new_empty(len(before), len(live) + len(grown), before.shape[2])
        kept = self._tensor(live)
        for old, new in zip(before, cache, strict=True):
            torch.index_select(old, 0, kept, out=new[: len(live)])
        paths = np.hstack([paths[:, live], np.arange(len(rows))[:, None] == grown])
        scores[self._tensor(grown)] = self._step(tokens[grown], cache, paths[grown])
        return State(scores, (cache, paths))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return on_device(values, self._device)

    def _step(self, tokens: np.ndarray, cache: Tensor, paths: np.ndarray) -> Tensor:
        """Fills in the last nodes of `cache`, which are those of `tokens`."""
        network, groups = self._network, []
        for group in np.split(paths, range(GROUP, len(paths), GROUP)):
            nodes = np.flatnonzero(group.any(0))
            chosen = slice(None) if len(nodes) == group.shape[1] else self._tensor(nodes)
            groups.append((chosen, self._tensor(group[:, nodes])))
        hidden = network.embed(self._tensor(tokens), self._tensor(paths.sum(1) - 1))[None]
        for block, keys_values in zip(network.layers, cache, strict=True):
            attention, normed = block.attention, block.norms[0](hidden)
            keys_values[-len(tokens) :] = attention.key_value(normed)[0]
            queries = attention.split(attention.query(normed)).split(GROUP, 2)
            attended = [
                attention.attend(query, keys_values[chosen][None], visible)
                for query, (chosen, visible) in zip(queries, groups, strict=True)
            ]
            hidden = block.after_attention(hidden, torch.cat(attended, 1))
        return network.output(network.norm(hidden[0])).log_softmax(-1)
