"""The zero-shot keyword spotter of Stafylakis and Tzimiropoulos (2018)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.kws.settings import Classifier, KeywordEncoderSettings, SpotterSettings
from lrkit.models.frontends.base import Frontend
from lrkit.models.padding import last, pack, unpack
from lrkit.models.recurrent import Bidirectional, final_cell, run_rnn
from lrkit.text.tokens import END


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


class KeywordSpotter(nn.Module):
    def __init__(self, settings: SpotterSettings, frontend: Frontend, letters: int):
        super().__init__()
        self.frontend = frontend
        self.keywords = KeywordEncoder(settings.keywords, letters)
        self.stack = Stack(settings, frontend.outputs)
        self.summing = SummingClassifier(settings, self.stack.outputs)
        self.locating = LocatingClassifier(settings) if settings.join == "frames" else None

    def forward(self, encoded: Tensor, mask: Tensor, vectors: Tensor, by: Classifier) -> Tensor:
        """A row is a pair: what `stack.encode_video` made of a video, and a keyword's vector.

        In inference, one vector can serve all rows, which is much less work.

        Gives (pairs, time) logits, whose maximum is the pair's. Summing gives one column.
        """
        joined = self.stack.join(encoded, mask, vectors)
        if by == "summing":
            return self.summing(joined, mask)
        assert self.locating
        return self.locating(joined, mask)


class Stack(nn.Module):
    def __init__(self, settings: SpotterSettings, inputs: int):
        super().__init__()
        width, vector = settings.width, settings.keywords.vector
        self._pooled = settings.join == "video"
        self.outputs = width + vector * self._pooled
        self.input_norm, self.first = nn.BatchNorm1d(inputs), Layer(settings, inputs)
        # Normalising the two parts before they are joined does a video's part only once.
        self.video_norm, self.keyword_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(vector)
        self.second = Layer(settings, width + vector * (not self._pooled))

    def encode_video(self, features: Tensor, mask: Tensor) -> Tensor:
        """All that needs no keyword: the front end's features to (videos, time, width)."""
        hidden = self.first(unpack(self.input_norm(pack(features, mask)), mask), mask)
        hidden = unpack(self.video_norm(pack(hidden, mask)), mask)
        if not self._pooled:
            return hidden
        shares = mask / mask.sum(1, keepdim=True)
        return (self.second(hidden, mask) * shares[..., None]).sum(1, keepdim=True)

    def join(self, encoded: Tensor, mask: Tensor, vectors: Tensor) -> Tensor:
        keywords = self.keyword_norm(vectors)
        if len(keywords) < len(encoded) and not self._pooled:
            return self.second(encoded, mask, keywords[0])
        joined = torch.cat([encoded, keywords[:, None].expand(*encoded.shape[:2], -1)], -1)
        return joined if self._pooled else self.second(joined, mask)


class Layer(nn.Module):
    def __init__(self, settings: SpotterSettings, inputs: int):
        super().__init__()
        self.dropout = nn.Dropout(settings.dropout)
        self.lstm = Bidirectional(nn.LSTM, inputs, 2 * settings.width)
        self.linear = nn.Linear(2 * settings.width, settings.width)

    def forward(self, hidden: Tensor, mask: Tensor, constant: Tensor | None = None) -> Tensor:
        if self.dropout.training and self.dropout.p:  # one mask for a whole sequence
            hidden = hidden * self.dropout(torch.ones_like(hidden[:, :1]))
        return self.linear(self.lstm(hidden, mask, constant))


class SummingClassifier(nn.Module):
    def __init__(self, settings: SpotterSettings, inputs: int):
        super().__init__()
        before, after = settings.summing
        self.frames, self.dropout = nn.Linear(inputs, before), nn.Dropout(settings.dropout)
        self.hidden, self.output = nn.Linear(before, after), nn.Linear(after, 1)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        frames = F.leaky_relu(self.frames(hidden))
        total = (frames * mask[:, : frames.shape[1], None]).sum(1)
        return self.output(F.leaky_relu(self.hidden(self.dropout(total))))


class LocatingClassifier(nn.Module):
    def __init__(self, settings: SpotterSettings):
        super().__init__()
        width = settings.locating
        self.narrow = nn.Linear(settings.width, width)
        self.lstm = Bidirectional(nn.LSTM, width, 2 * width)
        self.output = nn.Linear(2 * width, 1)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        logits = self.output(self.lstm(F.leaky_relu(self.narrow(hidden)), mask))[..., 0]
        return logits.masked_fill(~mask, -torch.inf)
