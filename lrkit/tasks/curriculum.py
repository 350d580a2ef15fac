"""Which stretches of which utterances a recogniser learns from in an epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import eq
from typing import NamedTuple

import numpy as np

from lrkit.core.bulk import in_bulk
from lrkit.experiment.config import Config
from lrkit.experiment.settings import RecognitionPhase
from lrkit.features.augment import Excerpt
from lrkit.features.batching import budget_batches
from lrkit.features.settings import AugmentSettings
from lrkit.media.video import FRAME_RATE
from lrkit.tasks.transcripts import Transcript
from lrkit.text.tokens import Tokenizer


@dataclass(frozen=True)
class CurriculumStage:
    augment: AugmentSettings
    words: int | None
    """The curriculum's longest run of words. None for whole sentences."""
    word_samples: float
    """The chance that a word is also a sample of its own."""
    sampling: float
    stored_features: bool

    @classmethod
    def of(cls, config: Config, epoch: int) -> CurriculumStage:
        train, settled = config.train, config.train.settled_epoch
        phase = train.phases[train.phase_at(epoch)[0]] if train.phases else RecognitionPhase()
        words, sampling = None, 0.0
        if epoch < settled:
            runs = train.curriculum.words
            words = runs[(epoch - 1) * len(runs) // (settled - 1)]
        else:
            done = (epoch - settled) / max(train.epochs - settled, 1)
            sampling = train.sampling.start + done * (train.sampling.end - train.sampling.start)
        word_samples = train.word_samples ** (epoch - 1) if train.word_samples else 0
        augment = config.augment.changed(phase.augment)
        return cls(augment, words, word_samples, sampling, phase.stored_features)


class Example(NamedTuple):
    transcript: Transcript
    words: range
    excerpt: Excerpt

    @property
    def text(self) -> str:
        return " ".join(self.transcript.words[self.words.start : self.words.stop])


def steps_needed(tokens: Sequence[int]) -> int:
    """CTC needs a step for each token, and a blank between equal ones."""
    return len(tokens) + sum(map(eq, tokens[:-1], tokens[1:], strict=True))


class Examples:
    def __init__(self, transcripts: list[Transcript], config: Config, tokenizer: Tokenizer):
        self._config, self._tokenizer = config, tokenizer
        has_ctc = config.model.ctc or config.train.loss.intermediate_ctc
        self._ctc_steps = config.model.steps_per_frame if has_ctc else 0
        self._needed_by_word: dict[str, int] = {}
        causes = {t.utterance.id: self._why_unusable(t) for t in transcripts}
        self.unusable = {name: cause for name, cause in causes.items() if cause}
        self.transcripts = [t for t in transcripts if t.utterance.id not in self.unusable]
        self._some_timed = any(t.spans is not None for t in self.transcripts)

    def frames_needed(self, text: str) -> int:
        if not self._ctc_steps:
            return 1
        if (needed := self._needed_by_word.get(text)) is None:
            needed = -(-steps_needed(self._tokenizer.encode(text)) // self._ctc_steps)
            if " " not in text:
                self._needed_by_word[text] = needed
        return needed

    def whole(self) -> list[list[Example]]:
        """Batches of every utterance, as it is."""
        examples = [
            Example(t, range(len(t.words)), Excerpt.whole(t.frames)) for t in self.transcripts
        ]
        return self._batches(examples, None)

    @in_bulk()
    def draw(self, stage: CurriculumStage, rng: np.random.Generator) -> list[list[Example]]:
        examples = [
            example
            for transcript in self.transcripts
            for example in self._examples(transcript, stage, rng)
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
        self, transcript: Transcript, stage: CurriculumStage, rng: np.random.Generator
    ) -> Iterator[range]:
        words, spans, limit = (
            range(len(transcript.words)),
            transcript.spans,
            self._config.train.max_frames,
        )
        if spans is None:  # it cannot be cut, so it waits for the curriculum to reach its length
            if not (stage.words and self._some_timed) or len(words) <= stage.words:
                yield words
            return
        if transcript.frames > limit:
            words = _run_of_words(spans, limit, rng)
        if stage.words and stage.words < len(words):
            first = -int(rng.integers(stage.words))  # so that the cuts move from epoch to epoch
            for start in range(first, len(words), stage.words):
                yield words[max(start, 0) : start + stage.words]
        else:
            yield words
        if stage.word_samples:
            yield from (range(w, w + 1) for w in words if rng.random() < stage.word_samples)

    def _examples(
        self, transcript: Transcript, stage: CurriculumStage, rng: np.random.Generator
    ) -> Iterator[Example]:
        augment, frames = stage.augment, float(transcript.frames)
        spans = [] if transcript.spans is None else transcript.spans.tolist()
        too_long, margin = frames > self._config.train.max_frames, augment.trim_margin * FRAME_RATE
        for words in self._runs(transcript, stage, rng):
            start, end, first, stop = 0.0, frames, words.start, words.stop
            if spans and (too_long or len(words) < len(spans) or rng.random() < augment.trim):
                before, after = margin * rng.random(), margin * rng.random()
                # The margins stop at the neighbouring words.
                start = max(spans[first][0] - before, spans[first - 1][1] if first else 0)
                end = min(spans[stop - 1][1] + after, spans[stop][0] if stop < len(spans) else end)
            needed = max(self.frames_needed(" ".join(transcript.words[first:stop])), 2)
            yield Example(transcript, words, Excerpt.random(start, end, needed, augment.speed, rng))


def _run_of_words(spans: np.ndarray, limit: int, rng: np.random.Generator) -> range:
    """As many words round a random one as fit in `limit` frames."""
    first = int(rng.integers(len(spans)))
    stop = max(int(np.searchsorted(spans[:, 1], spans[first, 0] + limit, "right")), first + 1)
    return range(min(int(np.searchsorted(spans[:, 0], spans[stop - 1, 1] - limit)), first), stop)
