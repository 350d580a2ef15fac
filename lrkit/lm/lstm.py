"""An LSTM or GRU language model over a recogniser's tokens, and its scorer."""

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.models.recurrent import Memory, run_rnn
from lrkit.models.rows import on_device
from lrkit.models.scorer import Scorer, State
from lrkit.models.settings import LstmSettings
from lrkit.text.tokens import BLANK, END


class LanguageModel(nn.Module):
    def __init__(self, settings: LstmSettings, tokens: int):
        super().__init__()
        width, between_layers = settings.width, settings.dropout if settings.layers > 1 else 0
        inputs, rnn = settings.embedding or width, nn.LSTM if settings.cell == "lstm" else nn.GRU
        self.embedding = nn.Embedding(tokens, inputs)
        self.lstm = rnn(inputs, width, settings.layers, batch_first=True, dropout=between_layers)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, tokens)

    def forward(self, tokens: Tensor, memory: Memory | None = None) -> tuple[Tensor, Memory]:
        """(batch, length) tokens to (batch, length, tokens) logits of what follows each."""
        hidden, after = run_rnn(self.lstm, self.dropout(self.embedding(tokens)), memory)
        return self.output(self.dropout(hidden)), after

    def scorer(self) -> Scorer:
        return LstmScorer(self)


class LstmScorer(Scorer):
    """Its memory is the (2, layers, rows, width) hidden and cell states, or a GRU's (1, ...)."""

    def __init__(self, network: LanguageModel):
        self._network, self._device = network.eval(), network.output.weight.device

    @torch.inference_mode()
    def start(self, utterances: int) -> State:
        lstm = self._network.lstm
        parts = 1 + isinstance(lstm, nn.LSTM)
        blank = torch.zeros(parts, lstm.num_layers, 1, lstm.hidden_size, device=self._device)
        scores, memory = self._step(np.array([END]), blank)
        return State(scores.expand(utterances, -1), memory.expand(-1, -1, utterances, -1))

    @torch.inference_mode()
    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        chosen = self._indices(rows)
        scores, memory = state.bounds.index_select(0, chosen), state.memory.index_select(2, chosen)
        if len(grown := np.flatnonzero(tokens != BLANK)):
            places = self._indices(grown)
            scores[places], after = self._step(tokens[grown], memory.index_select(2, places))
            memory.index_copy_(2, places, after)
        return State(scores, memory)

    def _indices(self, numbers: np.ndarray) -> Tensor:
        return on_device(numbers, self._device)

    def _step(self, tokens: np.ndarray, memory: Tensor) -> tuple[Tensor, Tensor]:
        # Cell by cell, since nn.LSTM would repack its weights for every step.
        network, after = self._network, []
        hidden = network.embedding(self._indices(tokens))
        for layer, weights in enumerate(network.lstm.all_weights):
            if isinstance(network.lstm, nn.LSTM):
                after.append(torch.stack(torch.lstm_cell(hidden, [*memory[:, layer]], *weights)))
            else:
                after.append(torch.gru_cell(hidden, memory[0, layer], *weights)[None])
            hidden = after[-1][0]
        return network.output(hidden).log_softmax(-1), torch.stack(after, 1)
