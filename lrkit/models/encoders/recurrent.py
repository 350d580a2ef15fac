"""GRU and LSTM encoders."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.encoders.settings import RecurrentSettings
from lrkit.models.padding import finer, last, reverse
from lrkit.models.recurrent import Bidirectional, final_cell, run_rnn
from lrkit.models.stream import Stream


class RecurrentEncoder(nn.Module):
    def __init__(self, settings: RecurrentSettings, inputs: int, width: int):
        super().__init__()
        self._settings, cell = settings, nn.LSTM if settings.cell == "lstm" else nn.GRU
        self.layers = nn.ModuleList(
            Bidirectional(cell, size, width)
            if settings.direction == "both"
            else cell(size, width, batch_first=True)
            for size in [inputs] + [width] * (settings.layers - 1)
        )
        self.dropout, self.dense, self.outputs = (
            nn.Dropout(settings.dropout),
            nn.Sequential(),
            width,
        )
        for _ in range(settings.dense_layers):
            self.dense.extend([nn.Linear(self.outputs, settings.dense_width), nn.ReLU()])
            self.outputs = settings.dense_width
        self.middle_width = width

    def forward(self, hidden: Tensor, mask: Tensor) -> Stream:
        steps = self._settings.upsample
        hidden, mask = hidden.repeat_interleave(steps, 1), finer(mask, steps)

        def turned(steps: Tensor) -> Tensor:
            return reverse(steps, mask) if self._settings.direction == "reverse" else steps

        levels, finals = [turned(hidden)], []
        for layer in self.layers:
            hidden, final = self._run(layer, levels[-1], mask)
            levels.append(self.dropout(hidden))
            finals.append(final)
        top, middle = turned(levels[-1]), turned(levels[len(levels) // 2])
        return Stream(self.dense(top), mask, middle, torch.stack(finals, 1))

    def _run(self, layer: nn.Module, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the (batch, 2, width) final states. Only a one-way LSTM gives a cell."""
        if isinstance(layer, nn.RNNBase):
            outputs = run_rnn(layer, inputs)[0]
            state = last(outputs, mask)
        else:
            outputs = layer(inputs, mask)
            half = outputs.shape[-1] // 2
            state = torch.cat([last(outputs, mask)[:, :half], outputs[:, 0, half:]], -1)
        if isinstance(layer, nn.LSTM):
            return outputs, torch.stack([state, final_cell(layer, inputs, outputs, mask)], 1)
        return outputs, F.pad(state[:, None], (0, 0, 0, 1))
