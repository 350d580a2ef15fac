"""Batches for a recogniser: excerpts of clips, with their tokens and dense targets."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lrkit.experiment.config import Config
from lrkit.features.augment import Excerpt, jitter, pad_clips, swap_words
from lrkit.features.batching import budget_batches
from lrkit.features.spectra import SPECTRUM_SIZE, log_mel
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
from lrkit.tasks.teacher_forcing import NO_TARGET, shifted_pairs
from lrkit.tasks.transcripts import Transcript
from lrkit.text.tokens import Tokenizer

CACHED_SPECTRA = 2000


class Example(NamedTuple):
    transcript: Transcript
    words: range
    excerpt: Excerpt

    @property
    def text(self) -> str:
        return " ".join(self.transcript.words[self.words.start : self.words.stop])


class Batch(NamedTuple):
    """Clips, and the sentences to learn from them: one for each clip, then any recombinations."""

    video: Tensor
    """(clips, time, channels, height, width)"""
    clip_lengths: Tensor
    frames: Tensor
    """(sentences, time): each sentence's frames, numbered through the clips without padding."""
    lengths: Tensor
    inputs: Tensor
    targets: Tensor
    """(sentences, longest + 1): the tokens, then `END`, then `NO_TARGET`."""
    states: Tensor
    """(frames,) word-state classes; `NO_TARGET` without word times."""
    spectra: Tensor
    """(frames, `SPECTRUM_SIZE`); NaN without sound."""
    member: int = 0
    """Which recogniser of the ensemble learns from it."""


class Sentence(NamedTuple):
    text: str
    frames: np.ndarray


def frames_needed(tokens: Sequence[int]) -> int:
    """CTC needs a frame for each token, and a blank between equal ones."""
    return len(tokens) + sum(first == second for first, second in pairwise(tokens))


class RecognitionData:
    def __init__(
        self,
        features: FeatureSet,
        transcripts: list[Transcript],
        config: Config,
        tokenizer: Tokenizer,
        state_words: Tokenizer,
    ):
        self._features, self._config = features, config
        self._tokenizer, self._state_words = tokenizer, state_words
        causes = {t.utterance.id: self._why_unusable(t) for t in transcripts}
        self.unusable = {name: cause for name, cause in causes.items() if cause}
        self.transcripts = [t for t in transcripts if t.utterance.id not in self.unusable]
        self._spectra: dict[str, np.ndarray] = {}

    def references(self) -> dict[str, str]:
        return self._features.references(self._config.text)

    def _needed(self, text: str) -> int:
        return frames_needed(self._tokenizer.encode(text)) if self._config.model.ctc else 1

    def _why_unusable(self, transcript: Transcript) -> str | None:
        frames, limit = transcript.frames, self._config.train.max_frames
        if (needed := self._needed(transcript.text)) > frames:
            return f"CTC needs {needed} frames for its text, and it has {frames}"
        if frames > limit and transcript.spans is None:
            return (
                f"it has {frames} frames (train.max_frames is {limit}) and no word times to cut at"
            )
        return None

    def plan(self, rng: np.random.Generator | None) -> list[list[Example]]:
        """Batches of random excerpts or, without `rng`, of whole clips."""
        examples = [
            self._draw(t, rng) if rng else Example(t, range(len(t.words)), Excerpt.whole(t.frames))
            for t in self.transcripts
        ]
        lengths = [example.excerpt.length for example in examples]
        batches = budget_batches(lengths, self._config.train.batch_frames, rng)
        return [[examples[index] for index in batch] for batch in batches]

    def _draw(self, transcript: Transcript, rng: np.random.Generator) -> Example:
        augment, limit = self._config.augment, self._config.train.max_frames
        words, spans = range(len(transcript.words)), transcript.spans
        start, end = 0.0, float(transcript.frames)
        if spans is not None and (end > limit or rng.random() < augment.trim):
            if end > limit:
                words = _run_of_words(spans, limit, rng)
            before, after = rng.uniform(0, augment.trim_margin * FRAME_RATE, 2)
            # The margins stop at the neighbouring words.
            start = max(spans[words[0], 0] - before, spans[words[0] - 1, 1] if words[0] else 0)
            following = spans[words.stop, 0] if words.stop < len(spans) else end
            end = min(spans[words[-1], 1] + after, following)
        text = " ".join(transcript.words[words.start : words.stop])
        excerpt = Excerpt.random(start, end, max(self._needed(text), 2), augment.speed, rng)
        return Example(transcript, words, excerpt)

    def load(self, examples: Sequence[Example], rng: np.random.Generator | None) -> Batch:
        clips = [e.excerpt.sample(self._features.video(e.transcript.utterance)) for e in examples]
        video, lengths = pad_clips(clips)
        numbers = np.split(np.arange(int(lengths.sum())), lengths.cumsum(0).tolist()[:-1])
        sentences = list(map(Sentence, (example.text for example in examples), numbers))
        if rng:
            video = jitter(video, self._config.augment, rng)
            sentences += self._recombined(examples, numbers, rng)
        return Batch(
            video,
            lengths,
            pad_sequence([torch.from_numpy(sentence.frames) for sentence in sentences], True),
            torch.tensor([len(sentence.frames) for sentence in sentences]),
            *shifted_pairs([self._tokenizer.encode(sentence.text) for sentence in sentences]),
            torch.cat([self._states(example) for example in examples]),
            torch.cat([self._sound(example) for example in examples]),
        )

    def _recombined(
        self, examples: Sequence[Example], numbers: list[np.ndarray], rng: np.random.Generator
    ) -> Iterator[Sentence]:
        """New sentences from the batch's words, so that no word is known by its neighbours."""
        augment, pieces = self._config.augment, []
        for example, frames in zip(examples, numbers, strict=True):
            if (spans := example.transcript.spans) is not None:
                cuts = np.searchsorted(example.excerpt.times + 0.5, spans[example.words[1:], 0])
                pieces.append(list(map(Sentence, example.text.split(), np.split(frames, cuts))))
        for _ in range(augment.swapped_copies if pieces else 0):
            for order in swap_words([len(words) for words in pieces], augment.swap_words, rng):
                words, spoken = zip(*(pieces[clip][word] for clip, word in order), strict=True)
                sentence = Sentence(" ".join(words), np.concatenate(spoken))
                if len(sentence.frames) >= self._needed(sentence.text):
                    yield sentence

    def _states(self, example: Example) -> Tensor:
        """For each frame, the class of the word and the part of it that its middle falls in."""
        spans, parts = example.transcript.spans, self._config.model.word_states
        middles = example.excerpt.times + 0.5
        if spans is None or not parts:
            return torch.full((len(middles),), NO_TARGET)
        word = (np.searchsorted(spans[:, 0], middles, "right") - 1).clip(min=0)
        start, end = spans[word].T
        through = (middles - start) / np.maximum(end - start, 1e-6)
        numbers = np.array(self._state_words.encode(example.transcript.text))[word]
        classes = 1 + (numbers - 1) * parts + (through * parts).astype(np.int64)
        return torch.from_numpy(np.where((through >= 0) & (through < 1), classes, 0))

    def _sound(self, example: Example) -> Tensor:
        utterance = example.transcript.utterance
        if not self._config.train.loss.sound or not self._features.has_sound(utterance):
            return torch.full((example.excerpt.length, SPECTRUM_SIZE), torch.nan)
        if (spectra := self._spectra.get(utterance.id)) is None:
            spectra = log_mel(self._features.sound(utterance))
            if len(self._spectra) < CACHED_SPECTRA:
                self._spectra[utterance.id] = spectra
        return example.excerpt.sample(spectra)


def _run_of_words(spans: np.ndarray, limit: int, rng: np.random.Generator) -> range:
    """As many words round a random one as fit in `limit` frames."""
    first = int(rng.integers(len(spans)))
    stop = max(int(np.searchsorted(spans[:, 1], spans[first, 0] + limit, "right")), first + 1)
    return range(min(int(np.searchsorted(spans[:, 0], spans[stop - 1, 1] - limit)), first), stop)
