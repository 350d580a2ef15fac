"""An LSTM language model as a scorer."""

from collections.abc import Sequence

import torch

from lrkit.models.language_model import LanguageModel
from lrkit.models.scorer import State
from lrkit.text.tokens import END


class LstmScorer:
    def __init__(self, network: LanguageModel):
        self._network = network.eval()
        self._start = self._step([END], None)[0]

    def start(self) -> State:
        return self._start

    def extend(self, states: Sequence[State], tokens: Sequence[int]) -> list[State]:
        hidden, cell = torch.stack([state.memory for state in states], 2)
        return self._step(tokens, (hidden, cell))

    @torch.inference_mode()
    def _step(
        self, tokens: Sequence[int], memory: tuple[torch.Tensor, torch.Tensor] | None
    ) -> list[State]:
        inputs = torch.tensor(tokens, device=self._network.output.weight.device)
        logits, after = self._network(inputs[:, None], memory)
        scores = logits[:, 0].log_softmax(-1).cpu().numpy()
        return list(map(State, scores, torch.stack(after).unbind(2)))
