"""The word clips of a data directory: cut from sentences by their times, or whole utterances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lrkit.data.splits import held_names
from lrkit.media.video import FRAME_RATE
from lrkit.models.word_classifier import INSIDE, OUTSIDE, UNMARKED
from lrkit.tasks.transcripts import Transcript
from lrkit.text.tokens import UNKNOWN, Tokenizer

HELD_SHARE, MOST_HELD = 0.05, 500
"""Of the training recordings, where the dev set has no word times."""


class WordClip(NamedTuple):
    transcript: Transcript
    label: int
    start: float
    end: float
    word: Sequence[float] | None
    """Where the word itself starts and ends, if that is known."""


def with_words(transcripts: list[Transcript]) -> list[Transcript]:
    """Those whose words can be cut out. In a corpus of single words, that needs no times."""
    if all(len(transcript.words) == 1 for transcript in transcripts):
        return transcripts
    return [transcript for transcript in transcripts if transcript.spans is not None]


def hold_out_recordings(transcripts: list[Transcript]) -> tuple[list[Transcript], list[Transcript]]:
    held = held_names((t.utterance.recording for t in transcripts), HELD_SHARE, MOST_HELD)
    return (
        [t for t in transcripts if t.utterance.recording not in held],
        [t for t in transcripts if t.utterance.recording in held],
    )


def word_clips(transcripts: list[Transcript], words: Tokenizer, context: float) -> list[WordClip]:
    margin, clips = context * FRAME_RATE, []
    for transcript in transcripts:
        spans = [None] if transcript.spans is None else transcript.spans.tolist()
        for label, span in zip(words.encode(transcript.text), spans, strict=True):
            if label != UNKNOWN:
                start, end = span or (0, transcript.frames)
                reach = max(start - margin, 0), min(end + margin, transcript.frames)
                clips.append(WordClip(transcript, label, *reach, span))
    return clips


def boundary_marks(word: Sequence[float] | None, times: np.ndarray) -> Tensor:
    """For each frame, whether it shows the word. One frame more counts on either side."""
    if word is None:
        return torch.full((len(times),), UNMARKED)
    middles = times + 0.5
    inside = (word[0] - 1 <= middles) & (middles <= word[1] + 1)
    return torch.from_numpy(np.where(inside, INSIDE, OUTSIDE))
