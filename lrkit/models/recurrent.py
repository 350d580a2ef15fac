"""Recurrent layers on padded batches. Packed sequences would miss the fast CPU kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrkit.models.padding import reverse

Memory = tuple[Tensor, Tensor]


def run_rnn(rnn: nn.RNNBase, inputs: Tensor, memory: Memory | None = None) -> tuple[Tensor, Memory]:
    # Under autocast cuDNN may use float16 even if bfloat16 was asked, and then without scaling.
    with torch.autocast(inputs.device.type, enabled=False):
        return rnn(inputs.float(), memory)


def final_cell(lstm: nn.LSTM, inputs: Tensor, outputs: Tensor, mask: Tensor) -> Tensor:
    """A one-layer LSTM's cell state at each row's own end, which its kernel does not give."""
    before = F.pad(outputs, (0, 0, 1, -1))
    input_weight, hidden_weight, input_bias, hidden_bias = lstm.parameters()
    gates = F.linear(inputs, input_weight, input_bias) + F.linear(
        before, hidden_weight, hidden_bias
    )
    admit, keep, candidate, _ = gates.float().chunk(4, -1)
    kept = (F.logsigmoid(keep) * mask[..., None]).cumsum(1)
    surviving = (kept[:, -1:] - kept).exp() * mask[..., None]
    return (admit.sigmoid() * candidate.tanh() * surviving).sum(1)


def _with_constant(lstm: nn.RNNBase, inputs: Tensor, constant: Tensor) -> Tensor:
    """A one-layer LSTM whose last inputs are the same at every step, and so are only a bias."""
    input_weight, hidden_weight, input_bias, hidden_bias = lstm.parameters()
    varying, fixed = input_weight.split([inputs.shape[-1], len(constant)], 1)
    weights = [varying.contiguous(), hidden_weight, input_bias + fixed @ constant, hidden_bias]
    start = inputs.new_zeros(1, len(inputs), lstm.hidden_size)
    return torch.lstm(inputs, (start, start), weights, True, 1, 0.0, False, False, True)[0]


class Bidirectional(nn.Module):
    def __init__(self, cell: type[nn.LSTM | nn.GRU], inputs: int, outputs: int):
        super().__init__()
        self.onward = cell(inputs, outputs // 2, batch_first=True)
        self.backward = cell(inputs, outputs - outputs // 2, batch_first=True)

    def forward(self, hidden: Tensor, mask: Tensor, constant: Tensor | None = None) -> Tensor:
        """In inference, an LSTM's inputs may end with a `constant` for the whole batch."""

        def run(rnn: nn.RNNBase, inputs: Tensor) -> Tensor:
            if constant is None:
                return run_rnn(rnn, inputs)[0]
            return _with_constant(rnn, inputs, constant)

        backward = reverse(run(self.backward, reverse(hidden, mask)), mask)
        return torch.cat([run(self.onward, hidden), backward], -1)
