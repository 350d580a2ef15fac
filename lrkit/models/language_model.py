"""An LSTM language model over a recogniser's tokens."""

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from lrkit.core.settings import Settings
from lrkit.models.recurrent import Memory, run_rnn


class LstmSettings(Settings):
    width: PositiveInt = 256
    layers: PositiveInt = 2
    dropout: float = Field(0.1, ge=0, lt=1)


class LanguageModel(nn.Module):
    def __init__(self, settings: LstmSettings, tokens: int):
        super().__init__()
        width, between_layers = settings.width, settings.dropout if settings.layers > 1 else 0
        self.embedding = nn.Embedding(tokens, width)
        self.lstm = nn.LSTM(width, width, settings.layers, batch_first=True, dropout=between_layers)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, tokens)

    def forward(self, tokens: Tensor, memory: Memory | None = None) -> tuple[Tensor, Memory]:
        """(batch, length) tokens to (batch, length, tokens) logits of what follows each."""
        hidden, after = run_rnn(self.lstm, self.dropout(self.embedding(tokens)), memory)
        return self.output(self.dropout(hidden)), after
