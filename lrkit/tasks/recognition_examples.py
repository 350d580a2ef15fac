"""Which stretches of which utterances a recogniser learns from in an epoch."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lrkit.experiment.config import Config
from lrkit.features.augment import AugmentSettings
from lrkit.features.batching import budget_batches
from lrkit.features.excerpts import Excerpt
from lrkit.media.video import FRAME_RATE
from lrkit.tasks.lessons import Lesson
from lrkit.tasks.transcripts import Transcript
from lrkit.text.tokens import Tokenizer


class Example(NamedTuple):
    transcript: Transcript
    words: range
    excerpt: Excerpt

    @property
    def text(self) -> str:
        return " ".join(self.transcript.words[self.words.start : self.words.stop])


def steps_needed(tokens: Sequence[int]) -> int:
    """CTC needs a step for each token, and a blank between equal ones."""
    return len(tokens) + sum(first == second for first, second in pairwise(tokens))


class Examples:
    def __init__(self, transcripts: list[Transcript], config: Config, tokenizer: Tokenizer):
        self._config, self._tokenizer = config, tokenizer
        causes = {t.utterance.id: self._why_unusable(t) for t in transcripts}
        self.unusable = {name: cause for name, cause in causes.items() if cause}
        self.transcripts = [t for t in transcripts if t.utterance.id not in self.unusable]
        self._some_timed = any(t.spans is not None for t in self.transcripts)

    def frames_needed(self, text: str) -> int:
        model = self._config.model
        if not (model.ctc or self._config.train.loss.intermediate_ctc):
            return 1
        return -(-steps_needed(self._tokenizer.encode(text)) // model.steps_per_frame)

    def whole(self) -> list[list[Example]]:
        """Batches of every utterance, as it is."""
        examples = [
            Example(t, range(len(t.words)), Excerpt.whole(t.frames)) for t in self.transcripts
        ]
        return self._batches(examples, None)

    def draw(self, lesson: Lesson, rng: np.random.Generator) -> list[list[Example]]:
        examples = [
            self._example(transcript, words, lesson.augment, rng)
            for transcript in self.transcripts
            for words in self._runs(transcript, lesson, rng)
        ]
        return self._batches(examples, rng)

    def _batches(
        self, examples: list[Example], rng: np.random.Generator | None
    ) -> list[list[Example]]:
        lengths = [example.excerpt.length for example in examples]
        return budget_batches(examples, lengths, self._config.train.batch_frames, rng)

    def _why_unusable(self, transcript: Transcript) -> str | None:
        frames, limit = transcript.frames, self._config.train.max_frames
        if (needed := self.frames_needed(transcript.text)) > frames:
            return f"CTC needs {needed} frames for its text, and it has {frames}"
        if frames > limit and transcript.spans is None:
            return (
                f"it has {frames} frames (train.max_frames is {limit}) and no word times to cut at"
            )
        return None

    def _runs(
        self, transcript: Transcript, lesson: Lesson, rng: np.random.Generator
    ) -> Iterator[range]:
        words, spans, limit = (
            range(len(transcript.words)),
            transcript.spans,
            self._config.train.max_frames,
        )
        if spans is None:  # it cannot be cut, so it waits for the curriculum to reach its length
            if not (lesson.words and self._some_timed) or len(words) <= lesson.words:
                yield words
            return
        if transcript.frames > limit:
            words = _run_of_words(spans, limit, rng)
        if lesson.words and lesson.words < len(words):
            first = -int(rng.integers(lesson.words))  # so that the cuts move from epoch to epoch
            for start in range(first, len(words), lesson.words):
                yield words[max(start, 0) : start + lesson.words]
        else:
            yield words
        if lesson.word_samples:
            yield from (range(w, w + 1) for w in words if rng.random() < lesson.word_samples)

    def _example(
        self,
        transcript: Transcript,
        words: range,
        augment: AugmentSettings,
        rng: np.random.Generator,
    ) -> Example:
        spans, start, end = transcript.spans, 0.0, float(transcript.frames)
        must_cut = end > self._config.train.max_frames or len(words) < len(transcript.words)
        if spans is not None and (must_cut or rng.random() < augment.trim):
            before, after = rng.uniform(0, augment.trim_margin * FRAME_RATE, 2)
            # The margins stop at the neighbouring words.
            start = max(spans[words[0], 0] - before, spans[words[0] - 1, 1] if words[0] else 0)
            following = spans[words.stop, 0] if words.stop < len(spans) else end
            end = min(spans[words[-1], 1] + after, following)
        needed = self.frames_needed(" ".join(transcript.words[words.start : words.stop]))
        return Example(
            transcript, words, Excerpt.random(start, end, max(needed, 2), augment.speed, rng)
        )


def _run_of_words(spans: np.ndarray, limit: int, rng: np.random.Generator) -> range:
    """As many words round a random one as fit in `limit` frames."""
    first = int(rng.integers(len(spans)))
    stop = max(int(np.searchsorted(spans[:, 1], spans[first, 0] + limit, "right")), first + 1)
    return range(min(int(np.searchsorted(spans[:, 0], spans[stop - 1, 1] - limit)), first), stop)
