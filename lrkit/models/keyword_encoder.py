"""From a keyword's letters to a vector, which a decoder learns to pronounce."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.settings import Settings
from lrkit.models.padding import last
from lrkit.models.recurrent import final_cell, run_rnn
from lrkit.text.tokens import END


class KeywordEncoderSettings(Settings):
    width: PositiveInt = 64
    vector: PositiveInt = 128
    target: Literal["phonemes", "letters"] | None = "phonemes"
    """What the decoder writes; null for no decoder."""
    phonemes: PositiveInt = 69
    """Training replaces it by the lexicon's number."""


def reversed_letters(keywords: Sequence[Sequence[int]]) -> Tensor:
    """(keywords, longest), padded with `END`."""
    return pad_sequence([torch.tensor(letters[::-1]) for letters in keywords], True, END)


class KeywordEncoder(nn.Module):
    def __init__(self, settings: KeywordEncoderSettings, letters: int):
        super().__init__()
        width = settings.width
        self.embedding = nn.Embedding(letters, width)
        self.reader = nn.LSTM(width, width, batch_first=True)
        self.projection = nn.Linear(2 * width, settings.vector, bias=False)
        symbols = settings.phonemes + 1 if settings.target == "phonemes" else letters
        self.decoder = Pronouncer(settings, symbols) if settings.target else None

    def forward(self, letters: Tensor) -> Tensor:
        """`reversed_letters` to (keywords, vector)."""
        inputs, mask = self.embedding(letters), letters != END
        outputs = run_rnn(self.reader, inputs)[0]
        cell = final_cell(self.reader, inputs, outputs, mask)
        return self.projection(torch.cat([cell, last(outputs, mask)], 1))


class Pronouncer(nn.Module):
    def __init__(self, settings: KeywordEncoderSettings, symbols: int):
        super().__init__()
        width = settings.width
        self.projection = nn.Linear(settings.vector, 2 * width, bias=False)
        self.embedding = nn.Embedding(symbols, width)
        self.writer = nn.LSTM(width, width, batch_first=True)
        self.output = nn.Linear(width, symbols)

    def forward(self, vectors: Tensor, before: Tensor) -> Tensor:
        """The (keywords, length, symbols) logits of what follows each of `before`."""
        cell, hidden = (s.contiguous() for s in self.projection(vectors).float()[None].chunk(2, -1))
        return self.output(run_rnn(self.writer, self.embedding(before), (hidden, cell))[0])
