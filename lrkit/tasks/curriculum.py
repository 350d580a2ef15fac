"""Which stretches of which utterances a recogniser learns from in an epoch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from operator import eq
from typing import NamedTuple

import numpy as np

from lrkit.experiment.config import Config
from lrkit.experiment.settings import RecognitionPhase
from lrkit.features.augment import Excerpt, random_excerpts
from lrkit.features.batching import budget_batches, number_batches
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


class Runs(NamedTuple):
    """Runs of words, an entry of each array for each."""

    transcripts: np.ndarray
    firsts: np.ndarray
    stops: np.ndarray


class Batches(Sequence[list[Example]]):
    """An epoch can have millions of examples, so they are arrays until a batch is wanted."""

    def __init__(
        self, transcripts: list[Transcript], columns: Sequence[np.ndarray], rows: list[np.ndarray]
    ):
        """`columns` are those of `Runs` and then of `Excerpt`. Each batch has some `rows`."""
        self._transcripts, self._columns, self._rows = transcripts, columns, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: int) -> list[Example]:  # type: ignore[override]
        rows = zip(*(column[self._rows[number]].tolist() for column in self._columns), strict=True)
        return [
            Example(self._transcripts[transcript], range(first, stop), Excerpt(*excerpt))
            for transcript, first, stop, *excerpt in rows
        ]


class _Words:
    """Those of all transcripts, end to end."""

    def __init__(self, transcripts: list[Transcript], tokenizer: Tokenizer):
        self.counts = np.array([len(t.words) for t in transcripts], np.int64)
        self.offsets = self.counts.cumsum() - self.counts
        spans = [np.zeros((len(t.words), 2)) if t.spans is None else t.spans for t in transcripts]
        # A last row serves the runs that have no words.
        self.starts, self.ends = np.concatenate([*spans, np.zeros((1, 2))]).T.copy()
        numbers: dict[str, int] = defaultdict(count().__next__)
        said = np.fromiter((numbers[word] for t in transcripts for word in t.words), np.int64)
        spelled = [(steps_needed(t), t[0], t[-1]) for t in map(tokenizer.encode, numbers)]
        steps, first, last = np.array(spelled, np.int64).reshape(-1, 3)[said].T
        after = np.roll(first, -1)
        if tokenizer.unit == "char":
            (space,) = tokenizer.encode(" ")
            joins = 1 + (last == space) + (after == space)
        else:
            joins = last == after
        self._before = np.append(0, (steps + joins).cumsum())
        self._through = np.append(self._before[:-1] + steps, 0)

    def steps_needed(self, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        return np.where(lasts < firsts, 0, self._through[lasts] - self._before[firsts])


class Examples:
    def __init__(self, transcripts: list[Transcript], config: Config, tokenizer: Tokenizer):
        self._config, self._tokenizer = config, tokenizer
        has_ctc = config.model.ctc or config.train.loss.intermediate_ctc
        self._ctc_steps = config.model.steps_per_frame if has_ctc else 0
        causes = {t.utterance.id: self._why_unusable(t) for t in transcripts}
        self.unusable = {name: cause for name, cause in causes.items() if cause}
        self.transcripts = [t for t in transcripts if t.utterance.id not in self.unusable]
        self._frames = np.array([t.frames for t in self.transcripts], np.int64)
        self._timed = np.array([t.spans is not None for t in self.transcripts], bool)
        self._words = _Words(self.transcripts, tokenizer)

    def frames_needed(self, text: str) -> int:
        if not self._ctc_steps:
            return 1
        return -(-steps_needed(self._tokenizer.encode(text)) // self._ctc_steps)

    def whole(self) -> list[list[Example]]:
        """Batches of every utterance, as it is."""
        examples = [
            Example(t, range(len(t.words)), Excerpt.whole(t.frames)) for t in self.transcripts
        ]
        return budget_batches(examples, self._frames.tolist(), self._config.train.batch_frames)

    def draw(self, stage: CurriculumStage, rng: np.random.Generator) -> Batches:
        runs = self._runs(stage, rng)
        starts, steps, lengths = self._excerpts(runs, stage.augment, rng)
        rows = number_batches(lengths, self._config.train.batch_frames, rng)
        return Batches(self.transcripts, [*runs, starts, steps, lengths], rows)

    def _why_unusable(self, transcript: Transcript) -> str | None:
        frames, limit = transcript.frames, self._config.train.max_frames
        if (needed := self.frames_needed(transcript.text)) > frames:
            return f"CTC needs {needed} frames for its text, and it has {frames}"
        if frames > limit and transcript.spans is None:
            return (
                f"it has {frames} frames (train.max_frames is {limit}) and no word times to cut at"
            )
        return None

    def _runs(self, stage: CurriculumStage, rng: np.random.Generator) -> Runs:
        timed, limit = self._timed, self._config.train.max_frames
        firsts, stops = np.zeros_like(self._frames), self._words.counts.copy()
        for number in np.flatnonzero(self._frames > limit):
            spans = self.transcripts[number].spans
            assert spans is not None
            firsts[number], stops[number] = _run_of_words(spans, limit, rng)
        counts, size = stops - firsts, stage.words
        parts = [Runs(np.arange(len(timed)), firsts, stops)]
        if size and timed.any():
            # What cannot be cut waits for the curriculum to reach its length.
            whole, cut = np.flatnonzero(counts <= size), np.flatnonzero(timed & (counts > size))
            early = rng.integers(size, size=len(cut))  # so that the cuts move from epoch to epoch
            parts = [
                Runs(whole, firsts[whole], stops[whole]),
                _cut(Runs(cut, firsts[cut], stops[cut]), size, early),
            ]
        if stage.word_samples:
            words = _cut(Runs(np.flatnonzero(timed), firsts[timed], stops[timed]), 1, 0)
            chosen = rng.random(len(words.firsts)) < stage.word_samples
            parts.append(Runs(*(column[chosen] for column in words)))
        return Runs(*map(np.concatenate, zip(*parts, strict=True)))

    def _excerpts(
        self, runs: Runs, augment: AugmentSettings, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        words, (owners, firsts, stops) = self._words, runs
        frames, offsets = self._frames[owners], words.offsets[owners]
        first, last = offsets + firsts, offsets + stops - 1
        has_before, has_after = firsts > 0, stops < words.counts[owners]
        must_trim = has_before | has_after | (frames > self._config.train.max_frames)
        trims = self._timed[owners] & (must_trim | (rng.random(len(owners)) < augment.trim))
        before, after = augment.trim_margin * FRAME_RATE * rng.random((2, len(owners)))
        # The margins stop at the neighbouring words.
        starts = np.maximum(words.starts[first] - before, words.ends[first - 1] * has_before)
        latest = np.where(has_after, words.starts[last + 1], frames)
        ends = np.where(trims, np.minimum(words.ends[last] + after, latest), frames)
        needed = -(-words.steps_needed(first, last) // self._ctc_steps) if self._ctc_steps else 1
        return random_excerpts(starts * trims, ends, np.maximum(needed, 2), augment.speed, rng)


def _cut(runs: Runs, size: int, early: np.ndarray | int) -> Runs:
    """Into runs of `size` words, as if each had begun so many words `early`."""
    begins = runs.firsts - early
    pieces = -(-(runs.stops - begins) // size)
    owners, firsts, stops = (column.repeat(pieces) for column in runs)
    cuts = (begins - size * (pieces.cumsum() - pieces)).repeat(pieces) + size * np.arange(
        len(owners)
    )
    return Runs(owners, np.maximum(cuts, firsts), np.minimum(cuts + size, stops))


def _run_of_words(spans: np.ndarray, limit: int, rng: np.random.Generator) -> tuple[int, int]:
    """As many words round a random one as fit in `limit` frames."""
    first = int(rng.integers(len(spans)))
    stop = max(int(np.searchsorted(spans[:, 1], spans[first, 0] + limit, "right")), first + 1)
    return min(int(np.searchsorted(spans[:, 0], spans[stop - 1, 1] - limit)), first), stop
