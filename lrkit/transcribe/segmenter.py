"""Splitting a recording of any length into utterances, as it is read. It needs no network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from statistics import median

import numpy as np

from lrkit.features.modality import Clip, Modality
from lrkit.media.crop import CropSettings
from lrkit.media.video import FRAME_RATE
from lrkit.transcribe.source import InputFrame, Window, clip_of
from lrkit.transcribe.vad import LAG, AudioVad, LipVad

WHOLE = 5 * FRAME_RATE
"""A recording of up to this many frames is one utterance, as it would be in a data directory."""
LONGEST, SHORTEST_FORCED = 15 * FRAME_RATE, 5 * FRAME_RATE
"""Speech with no pause is cut at its calmest frame between these lengths."""
PAUSE, PAUSE_AT_CUT = 12, 4
"""So many frames of rest end an utterance. A cut alone does not: editors cut in mid-sentence."""
LONG_PAUSE = 20
"""After so many, a file's utterance is given out without waiting for the next."""
AT_REST, SLACK_SHARE = 0.55, 0.4
"""Calm frames with a higher VAD score may be slack speech, and count as part of a rest."""
LEAD, LEAD_SHARE = 12, 0.4
"""The frames that are kept before speech, and the most of a pause that they take."""
LEAST_SPEECH = 8
"""Fewer active frames than this are a twitch, a breath or a click."""
SMOOTHING = 5
"""A VAD score is a median of so many frames, which hides a jump in the video."""
VAD_DELAY = LAG + SMOOTHING // 2
"""So many of the latest frames have no score yet."""
ASK_AT_REST, ASK_IN_SPEECH = 3, 10
"""A live utterance is shown to the endpointer every so many frames."""

_Scored = tuple[InputFrame, float]
type Endpoint = Callable[[Segment, bool], int]
"""Given the speech so far and whether it rests, how many of its scored frames are finished."""


@dataclass(frozen=True)
class Segment:
    start: int
    """In frames from the start of the recording."""
    clip: Clip
    vad: np.ndarray
    """A score for each frame. Above 1 it may be speech."""
    windows: Sequence[Window | None]
    face: int | None = None
    track: int | None = None
    whole: bool = False
    """Whether it is all of a short recording."""
    cut_short: bool = False
    """Whether its speech goes on in the next segment."""

    @property
    def frames(self) -> int:
        return len(self.vad)

    @property
    def end(self) -> int:
        return self.start + self.frames

    @property
    def active_frames(self) -> int:
        return int((self.vad > 1).sum())

    @property
    def still(self) -> bool:
        """Whether nothing can have been said. A clip of one word has few frames to show it in."""
        return self.active_frames < min(LEAST_SPEECH, self.frames / 4 if self.whole else np.inf)

    def part(self, first: int, stop: int) -> Segment:
        clip = {modality: frames[first:stop] for modality, frames in self.clip.items()}
        vad, windows = self.vad[first:stop], self.windows[first:stop]
        return Segment(self.start + first, clip, vad, windows, self.face, self.track)

    def followed_by(self, other: Segment) -> Segment:
        clip = {
            modality: np.concatenate([self.clip[modality], other.clip[modality]])
            for modality in self.clip
        }
        vad = np.concatenate([self.vad, other.vad])
        windows = [*self.windows, *other.windows]
        return Segment(self.start, clip, vad, windows, self.face, self.track)


def split_at_pauses(
    frames: Iterable[InputFrame], crop: CropSettings, endpoint: Endpoint | None = None
) -> Iterator[Segment]:
    """Every frame lies in one segment. None spans a change of speaker or of modalities.

    A live source has an `endpoint`, and its segments are given out as early as can be.
    """
    rest = iter(frames)
    opening = [] if endpoint else list(islice(rest, WHOLE + 1))
    if 0 < len(opening) <= WHOLE and len(set(map(_track_and_modalities, opening))) == 1:
        yield replace(_joined(0, list(_with_vad(opening, crop, deque()))), whole=True)
        return
    start, unscored = 0, deque[InputFrame]()

    def finished(held: list[_Scored], resting: bool) -> int:
        assert endpoint
        return endpoint(_joined(start, [*held, *((frame, 0.0) for frame in unscored)]), resting)

    for _, run in groupby(chain(opening, rest), _track_and_modalities):
        scored = _with_vad(run, crop, unscored)
        for part, cut_short in _between_pauses(scored, finished if endpoint else None):
            yield replace(_joined(start, part), cut_short=cut_short)
            start += len(part)


def _track_and_modalities(frame: InputFrame) -> tuple[int | None, frozenset[Modality]]:
    return frame.track, frozenset(frame.modalities)


def calmest(vad: np.ndarray, first: int, stop: int) -> int:
    """The frame from `first` to `stop` round which the VAD scores are lowest."""
    return first + int(np.convolve(vad, np.hanning(PAUSE + 1), "same")[first:stop].argmin())


def _with_vad(
    frames: Iterable[InputFrame], crop: CropSettings, waiting: deque[InputFrame]
) -> Iterator[_Scored]:
    """Each with the VAD score of its livelier modality, which is known a few frames later."""
    vads: dict[Modality, Callable[[np.ndarray], float]]
    vads = {"video": LipVad(crop), "audio": AudioVad()}
    scores = deque([0.0] * SMOOTHING, SMOOTHING)
    for frame in frames:
        waiting.append(frame)
        scores.append(max((vads[m](data) for m, data in frame.modalities.items()), default=0))
        if len(waiting) > VAD_DELAY:
            yield waiting.popleft(), median(scores)
    while waiting:
        yield waiting.popleft(), median(scores)


def _between_pauses(
    scored: Iterable[_Scored], finished: Callable[[list[_Scored], bool], int] | None
) -> Iterator[tuple[list[_Scored], bool]]:
    """Speech with its margins, and the stillness between, each as soon as it has ended.

    With each comes whether it had to be cut short.
    """
    held: list[_Scored] = []
    calm, rest = 0, 0.0  # how many of the last frames are not active, and what they count as
    for frame in scored:
        speaking, active, ready, forced = calm < len(held), frame[1] > 1, 0, False
        if frame[0].cut and (rest >= PAUSE_AT_CUT or not speaking):
            ready = len(held)
        elif speaking and rest >= (PAUSE if active or finished else LONG_PAUSE):
            ready = len(held) - min(int(calm * LEAD_SHARE), LEAD)
        elif not speaking and (active or len(held) >= WHOLE):
            ready = max(len(held) - LEAD, 0)
        elif len(held) >= LONGEST:
            vad = np.array([level for _, level in held])
            ready, forced = calmest(vad, SHORTEST_FORCED, LONGEST - FRAME_RATE), True
        if ready:
            yield held[:ready], forced
        held = [*held[ready:], frame]
        calm = 0 if active else min(calm + 1, len(held))
        rest = 0 if active else rest + (1 if frame[1] < AT_REST else SLACK_SHARE)
        due = calm % ASK_AT_REST == 1 if calm else len(held) % ASK_IN_SPEECH == 0
        if finished and due and calm < len(held) and (ready := finished(held, calm > 0)):
            yield held[:ready], False
            held = held[ready:]
            calm = min(calm, len(held))
    if held:
        yield held, False


def _joined(start: int, scored: Sequence[_Scored]) -> Segment:
    frames, vad = zip(*scored, strict=True)
    windows, middle = [frame.window for frame in frames], frames[len(frames) // 2]
    return Segment(start, clip_of(frames), np.array(vad), windows, middle.face, middle.track)
