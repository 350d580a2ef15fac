"""Splitting a recording of any length into utterances, as it is read. It needs no network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from statistics import median
from typing import NamedTuple

import numpy as np

from lrkit.features.modality import Clip, Modality
from lrkit.media.crop import CropSettings
from lrkit.media.video import FRAME_RATE
from lrkit.transcribe.vad import LAG, LipMeter, VoiceMeter

WHOLE = 5 * FRAME_RATE
"""A recording of up to this many frames is one utterance, as it would be in a data directory."""
LONGEST, SHORTEST_FORCED = 15 * FRAME_RATE, 5 * FRAME_RATE
"""Speech with no pause is cut at its calmest moment between these lengths."""
PAUSE, PAUSE_AT_CUT = 12, 4
"""So many frames of rest end an utterance. A cut alone does not: editors cut in mid-sentence."""
LONG_PAUSE = 20
"""After so many, the utterance is given out without waiting for the next."""
AT_REST, SLACK_SHARE = 0.55, 0.4
"""Calm frames with more activity than this may be slack speech, and count as part of a rest."""
LEAD, LEAD_SHARE = 12, 0.4
"""The frames that are kept before speech, and the most of a pause that they take."""
LEAST_SPEECH = 8
"""Fewer active frames than this are a twitch, a breath or a click."""
STEADYING = 5
"""Activity is a median of so many frames, which hides a jump in the picture."""

Window = tuple[complex, complex]
"""A crop's centre in the picture, and its step from one pixel to the next."""


class Moment(NamedTuple):
    """One frame."""

    modalities: Clip
    """Its crop, its audio, both, or nothing where there is no face. They have no time axis."""
    window: Window | None = None
    cut: bool = False
    """Whether the picture jumps here."""
    face: int | None = None
    track: int | None = None
    """The number of the face, in its shot and in the video."""


@dataclass(frozen=True)
class Piece:
    start: int
    """In frames from the start of the recording."""
    clip: Clip
    activity: np.ndarray
    """For each frame. Above 1 it may be speech."""
    windows: Sequence[Window | None]
    face: int | None = None
    track: int | None = None
    whole: bool = False
    """Whether it is all of a short recording."""
    cut_short: bool = False
    """Whether its speech goes on in the next piece."""

    @property
    def frames(self) -> int:
        return len(self.activity)

    @property
    def end(self) -> int:
        return self.start + self.frames

    @property
    def active_frames(self) -> int:
        return int((self.activity > 1).sum())

    @property
    def still(self) -> bool:
        """Whether nothing can have been said. A clip of one word has few frames to show it in."""
        return self.active_frames < min(LEAST_SPEECH, self.frames / 4 if self.whole else np.inf)

    def part(self, first: int, stop: int) -> Piece:
        clip = {modality: frames[first:stop] for modality, frames in self.clip.items()}
        activity, windows = self.activity[first:stop], self.windows[first:stop]
        return Piece(self.start + first, clip, activity, windows, self.face, self.track)

    def followed_by(self, other: Piece) -> Piece:
        clip = {
            modality: np.concatenate([self.clip[modality], other.clip[modality]])
            for modality in self.clip
        }
        activity = np.concatenate([self.activity, other.activity])
        windows = [*self.windows, *other.windows]
        return Piece(self.start, clip, activity, windows, self.face, self.track)


def split(moments: Iterable[Moment], crop: CropSettings, *, live: bool = False) -> Iterator[Piece]:
    """Every frame lies in one piece. None spans a change of speaker or of modalities."""
    rest = iter(moments)
    opening = [] if live else list(islice(rest, WHOLE + 1))
    if 0 < len(opening) <= WHOLE and len(set(map(_view, opening))) == 1:
        yield replace(_joined(0, list(_measured(opening, crop))), whole=True)
        return
    start = 0
    for _, run in groupby(chain(opening, rest), _view):
        for frames, cut_short in _between_pauses(_measured(run, crop)):
            yield replace(_joined(start, frames), cut_short=cut_short)
            start += len(frames)


def _view(moment: Moment) -> tuple[int | None, frozenset[Modality]]:
    return moment.track, frozenset(moment.modalities)


def clip_of(moments: Sequence[Moment]) -> Clip:
    """In the modalities that they all have."""
    modalities = (
        modality
        for modality in moments[0].modalities
        if all(modality in m.modalities for m in moments)
    )
    return {
        modality: np.stack([moment.modalities[modality] for moment in moments])
        for modality in modalities
    }


def calmest(activity: np.ndarray, first: int, stop: int) -> int:
    """The frame from `first` to `stop` round which there is least activity."""
    return first + int(np.convolve(activity, np.hanning(PAUSE + 1), "same")[first:stop].argmin())


Measured = tuple[Moment, float]


def _measured(moments: Iterable[Moment], crop: CropSettings) -> Iterator[Measured]:
    """Each with the activity of its livelier modality, which is known a few frames later."""
    meters: dict[Modality, Callable[[np.ndarray], float]]
    meters = {"video": LipMeter(crop), "audio": VoiceMeter()}
    waiting, levels = deque[Moment](), deque([0.0] * STEADYING, STEADYING)
    for moment in moments:
        waiting.append(moment)
        levels.append(max((meters[s](seen) for s, seen in moment.modalities.items()), default=0))
        if len(waiting) > LAG + STEADYING // 2:
            yield waiting.popleft(), median(levels)
    yield from ((moment, median(levels)) for moment in waiting)


def _between_pauses(measured: Iterable[Measured]) -> Iterator[tuple[list[Measured], bool]]:
    """Speech with its margins, and the stillness between, each as soon as it has ended.

    With each comes whether it had to be cut short.
    """
    held: list[Measured] = []
    calm, rest = 0, 0.0  # how many of the last frames are not active, and what they count as
    for frame in measured:
        speaking, active, ready, forced = calm < len(held), frame[1] > 1, 0, False
        if frame[0].cut and (rest >= PAUSE_AT_CUT or not speaking):
            ready = len(held)
        elif speaking and rest >= (PAUSE if active else LONG_PAUSE):
            ready = len(held) - min(int(calm * LEAD_SHARE), LEAD)
        elif not speaking and (active or len(held) >= WHOLE):
            ready = max(len(held) - LEAD, 0)
        elif len(held) >= LONGEST:
            activity = np.array([level for _, level in held])
            ready, forced = calmest(activity, SHORTEST_FORCED, LONGEST - FRAME_RATE), True
        if ready:
            yield held[:ready], forced
        held = [*held[ready:], frame]
        calm = 0 if active else min(calm + 1, len(held))
        rest = 0 if active else rest + (1 if frame[1] < AT_REST else SLACK_SHARE)
    if held:
        yield held, False


def _joined(start: int, frames: Sequence[Measured]) -> Piece:
    moments, activity = zip(*frames, strict=True)
    windows, middle = [moment.window for moment in moments], moments[len(moments) // 2]
    return Piece(start, clip_of(moments), np.array(activity), windows, middle.face, middle.track)
