"""LSTM layers."""

import torch
from torch import Tensor, nn

Memory = tuple[Tensor, Tensor]


def run_lstm(lstm: nn.LSTM, inputs: Tensor, memory: Memory | None = None) -> tuple[Tensor, Memory]:
    # Under autocast cuDNN may use float16 even if bfloat16 was asked, and then without scaling.
    with torch.autocast(inputs.device.type, enabled=False):
        return lstm(inputs.float(), memory)


class BidirectionalLstm(nn.Module):
    """Reverses each clip within its length, since packed sequences miss the fast CPU kernel."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.onward = nn.LSTM(inputs, outputs // 2, batch_first=True)
        self.backward = nn.LSTM(inputs, outputs - outputs // 2, batch_first=True)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        rows = torch.arange(len(mask), device=mask.device)[:, None]
        times = torch.arange(mask.shape[1], device=mask.device)
        mirrored = torch.where(mask, mask.sum(1, keepdim=True) - 1 - times, times)
        backward = run_lstm(self.backward, hidden[rows, mirrored])[0][rows, mirrored]
        return torch.cat([run_lstm(self.onward, hidden)[0], backward], -1)
