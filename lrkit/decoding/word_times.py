"""When each word of a transcript is spoken, and how sure the model is of it."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.media.video import FRAME_RATE
from lrkit.models.probe import watch
from lrkit.models.recognizer import SILENCE
from lrkit.search.alignment import ctc_spans, unit_spans
from lrkit.tasks.transcripts import shifted_pairs
from lrkit.text.normalize import spaced
from lrkit.text.tokens import BLANK, UNKNOWN

MARGIN = 0.06
"""Seconds that a word lasts beyond its spikes or its attention, where there is room."""
PARKED = 0.2
"""A token on the clip's first or last step, and this many seconds from the next, is misplaced."""
ATTENTION_FLOOR, PAUSE_ATTENTION, INNER_PAUSE_COST = 0.3, 2.0, 0.7
"""A token takes a step that it gives twice the usual attention; inside a sentence, the usual."""


class SpokenWord(NamedTuple):
    word: str
    start: float
    end: float
    confidence: float

    def ctm_line(self, utterance: str) -> str:
        """
        >>> SpokenWord("set", 0.6, 0.8, 0.984).ctm_line("rec1")
        'rec1 1 0.600 0.200 set 0.984'
        """
        start, end = round(self.start, 3), round(self.end, 3)
        return f"{utterance} 1 {start:.3f} {end - start:.3f} {self.word} {self.confidence:.3f}"


class _Placed(NamedTuple):
    spans: np.ndarray
    """(tokens, 2), in steps."""
    probabilities: np.ndarray
    margin: float


def time_words(
    model: TrainedRecognizer, encoding: Encoding, tokens: Sequence[int]
) -> list[SpokenWord]:
    """Each word that `tokens` spell, in seconds. A Chinese or Japanese character is a word.

    Tokens that do not fit the frames are spread evenly over them, with a confidence of 0.
    """
    words = spaced(model.tokenizer.decode(tokens)).split()
    if (spoken := fit_words(model, encoding, tokens, words)) is not None:
        return spoken
    edges = np.linspace(0, _steps(encoding), len(tokens) + 1)
    even = _Placed(np.column_stack([edges[:-1], edges[1:]]), np.zeros(len(tokens)), 0)
    return _spoken(model, encoding, tokens, words, even)


def fit_words(
    model: TrainedRecognizer, encoding: Encoding, tokens: Sequence[int], words: Sequence[str]
) -> list[SpokenWord] | None:
    """`words` divide up the letters of `tokens`. None if those do not fit the frames."""
    if not words:
        return []
    for place in _by_word_states, _by_ctc, _by_attention:  # the most exact first
        if placed := place(model, encoding, np.array(tokens)):
            return _spoken(model, encoding, tokens, words, placed)
    return None


def _by_word_states(
    model: TrainedRecognizer, encoding: Encoding, tokens: np.ndarray
) -> _Placed | None:
    if (frames := encoding.word_states) is None:
        return None
    vocabulary = frames[:, 1:].reshape(len(frames), -1, model.config.model.word_states)
    parts = vocabulary[:, tokens - 1]
    posteriors = np.exp(parts).sum(2).T
    if UNKNOWN in tokens:  # it may look like any word
        parts[:, tokens == UNKNOWN] = vocabulary.max(1, keepdims=True)
    if (spans := unit_spans(parts, frames[:, SILENCE])) is None:
        return None
    means = [row[start:end].mean() for row, (start, end) in zip(posteriors, spans, strict=True)]
    return _Placed(spans, np.array(means), 0)


def _by_ctc(model: TrainedRecognizer, encoding: Encoding, tokens: np.ndarray) -> _Placed | None:
    """Each member is aligned alone, because each puts its spikes on other frames."""
    placings, peaks = [], []
    for frames in encoding.ctc:
        posteriors = np.exp(frames[:, tokens].T)
        if UNKNOWN in tokens:  # it may look like any token
            frames = frames.copy()
            frames[:, UNKNOWN] = frames[:, BLANK + 1 :].max(1)
        if (spans := ctc_spans(frames, tokens.tolist())) is None:
            return None
        peaks.append([row[a:b].max() for row, (a, b) in zip(posteriors, spans, strict=True)])
        placings.append(_unparked(spans, len(frames), PARKED * _step_rate(model)))
    return _Placed(np.mean(placings, 0), np.mean(peaks, 0), MARGIN) if placings else None


def _unparked(spans: np.ndarray, steps: int, far: float) -> np.ndarray:
    """CTC networks learn to emit a sentence's first and last tokens at the very ends of a clip."""
    spans, gaps = spans.copy(), spans[1:, 0] - spans[:-1, 1]
    if len(gaps) < 2:  # nothing shows which of them is misplaced
        return spans
    if spans[0, 0] == 0 and gaps[0] > far:
        spans[0] += gaps[0]
    if spans[-1, 1] == steps and gaps[-1] > far:
        spans[-1] -= gaps[-1]
    return spans


@torch.inference_mode()
def _by_attention(
    model: TrainedRecognizer, encoding: Encoding, tokens: np.ndarray
) -> _Placed | None:
    """Of an ensemble's first member."""
    if not (decoder := model.members[0].decoder):
        return None
    before, steps = shifted_pairs([tokens.tolist()])[0].to(model.device), _steps(encoding)
    streams = encoding.streams[0][0]
    with watch() as seen:
        probabilities = decoder(before, streams)[0].softmax(-1).cpu().numpy()
    # Layers are shown one after another, and so are a recurrent decoder's tokens.
    by_stream = [
        torch.cat(seen[f"attention {n}"], 2).exp().unflatten(2, (-1, len(tokens) + 1))[0]
        for n in range(len(streams))
    ]
    pooled = [weights.mean((0, 1)).unflatten(1, (steps, -1)).sum(2) for weights in by_stream]
    attention = torch.stack(pooled).mean(0).cpu().numpy()
    # Heads with nothing to look for rest on the same few steps, which then say little.
    usual = (attention.mean(0) + 1 / steps) / 2
    scores = np.log(attention[:-1] / usual + ATTENTION_FLOOR).T[:, :, None]
    pause = np.full(steps, np.log(PAUSE_ATTENTION + ATTENTION_FLOOR))
    if (spans := unit_spans(scores, pause, INNER_PAUSE_COST)) is None:
        return None
    return _Placed(spans, probabilities[np.arange(len(tokens)), tokens], MARGIN)


def _spoken(
    model: TrainedRecognizer,
    encoding: Encoding,
    tokens: Sequence[int],
    words: Sequence[str],
    placed: _Placed,
) -> list[SpokenWord]:
    rate = _step_rate(model)
    # A token may hold several words, so its letters share its time.
    letters = [
        (number, start + (end - start) * n / size, start + (end - start) * (n + 1) / size)
        for number, (start, end) in enumerate((placed.spans / rate).tolist())
        if (size := len("".join(model.tokenizer.spellings[tokens[number]].split())))
        for n in range(size)
    ]
    cores = []
    for word, (first, stop) in zip(
        words, pairwise(accumulate(map(len, words), initial=0)), strict=True
    ):
        (first_token, start, _), (last_token, _, end) = letters[first], letters[stop - 1]
        confidence = float(placed.probabilities[first_token : last_token + 1].prod())
        cores.append(SpokenWord(word, start, end, min(confidence, 1.0)))
    return _widened(cores, placed.margin, _steps(encoding) / rate)


def _widened(words: list[SpokenWord], margin: float, duration: float) -> list[SpokenWord]:
    limits = [0.0, *((before.end + after.start) / 2 for before, after in pairwise(words)), duration]
    return [
        word._replace(start=max(word.start - margin, low), end=min(word.end + margin, high))
        for word, (low, high) in zip(words, pairwise(limits), strict=True)
    ]


def _steps(encoding: Encoding) -> int:
    """Of the slowest stream, at whose rate the heads read."""
    return min(stream.mask.shape[1] for stream in encoding.streams[0][0])


def _step_rate(model: TrainedRecognizer) -> int:
    return FRAME_RATE * model.config.model.steps_per_frame
