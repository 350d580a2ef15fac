"""Taking from a file or a live source what a model reads: mouth crops, audio or both."""

import atexit
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from queue import Empty, Queue
from threading import Event, Thread
from time import monotonic
from typing import NamedTuple, Self

import numpy as np

from lrkit.core.errors import LrkitError, MediaError, UsageError
from lrkit.core.log import log
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.modality import Clip, ModalitySetting
from lrkit.media.audio import stream_audio, stream_audio_alone
from lrkit.media.container import Live, Source
from lrkit.media.crop import CropSettings
from lrkit.media.faces import FaceFinder, load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.stream import LIVE_DELAY, MouthFrame, stream_mouths
from lrkit.media.tracking import NoFace
from lrkit.media.video import FRAME_RATE, Video
from lrkit.sync.detection import SpeakerScorer

MAX_SECONDS = 30
"""Of a file that is read as one utterance."""
PREFETCH = 15 * FRAME_RATE
"""Frames that are cropped while the model is busy."""
LATE = 3
"""Seconds that a live source may be ahead before a warning."""
POLL = 0.1
PATIENCE = 1.0
"""Seconds to wait for a live source once it is no longer wanted. It may have stalled for good."""

Window = tuple[complex, complex]
"""A crop's centre in the image, and its step from one pixel to the next."""


class InputFrame(NamedTuple):
    modalities: Clip
    """Its crop, its audio, both, or nothing where there is no face. They have no time axis."""
    window: Window | None = None
    cut: bool = False
    """Whether a new shot starts here."""
    face: int | None = None
    track: int | None = None
    """The number of the face, in its shot and in the video."""


class InputSettings(NamedTuple):
    """What to take from a recording."""

    crop: CropSettings
    modality: ModalitySetting
    landmark_model: Path | None = None
    face: int | None = None
    cropped: bool = False

    @classmethod
    def of(
        cls,
        model: ModelDir,
        landmark_model: str | PathLike[str] | None = None,
        face: int | None = None,
        cropped: bool = False,
    ) -> Self:
        if model.config.crop.mode == "imported":
            raise LrkitError(f"{model.path}: it reads another toolkit's features, and not video")
        landmarks = Path(landmark_model) if landmark_model else None
        return cls(model.config.crop, model.config.model.modality, landmarks, face, cropped)


class Backlog:
    """Follows how far a live source is ahead of its reader, and warns each time that doubles."""

    def __init__(self, source: Source):
        self.frames = 0
        """Cropped, and waiting for the model."""
        self._source, self._taken, self._origin, self._limit = source, 0, math.inf, float(LATE)

    def take(self, waiting: int) -> None:
        self.frames, self._taken = waiting, self._taken + 1
        # Frames also wait unseen in a pipe or a driver, which only the clock shows.
        origin = monotonic() - self._taken / FRAME_RATE
        self._origin = min(self._origin, origin)
        if (late := max(waiting / FRAME_RATE, origin - self._origin)) > self._limit:
            self._limit = 2 * late
            log.warning(
                "%s: reading is %.0f s behind. Unless the source stalled, it is too fast for this "
                "model and machine; try a smaller picture or model", self._source, late,
            )  # fmt: skip


def read_frames(
    source: Source,
    settings: InputSettings,
    stop: Event | None = None,
    backlog: Backlog | None = None,
) -> Iterator[InputFrame]:
    """Of a recording of any length, made in another thread. `stop` ends a live one."""
    delay = LIVE_DELAY if isinstance(source, Live) else None
    return prefetch(
        _frames(source, settings), PREFETCH, stop, delay, backlog.take if backlog else None
    )


def read_clip(path: Path, settings: InputSettings) -> Clip:
    """A short file as one utterance, in the modalities that it has throughout."""
    frames = list(islice(_frames(path, settings), MAX_SECONDS * FRAME_RATE + 1))
    if len(frames) > MAX_SECONDS * FRAME_RATE:
        raise MediaError(f"{path}: longer than {MAX_SECONDS} seconds; cut it into utterances")
    if not (clip := clip_of(frames)):
        raise MediaError(f"{path}: the face is lost for more than a second")
    return clip


def clip_of(frames: Sequence[InputFrame]) -> Clip:
    """In the modalities that they all have."""
    return {
        modality: np.stack([frame.modalities[modality] for frame in frames])
        for modality in frames[0].modalities
        if all(modality in frame.modalities for frame in frames)
    }


def _frames(source: Source, settings: InputSettings) -> Iterator[InputFrame]:
    """A model of both modalities makes do with the one that a recording has."""
    if settings.modality == "audio":
        yield from _audio_frames(source)
        return
    frames = _video_frames(source, settings)
    try:
        first = next(frames)
    except MediaError as error:
        if settings.modality == "video" or isinstance(source, Live):
            raise
        try:
            first = next(frames := _audio_frames(source))
        except MediaError:
            raise error from None
        log.warning("%s; using the audio alone", error)
    has_face = has_audio = False
    try:
        for frame in chain([first], frames):
            has_face |= "video" in frame.modalities
            has_audio = "audio" in frame.modalities
            yield frame
    except MediaError as error:
        if has_face or not has_audio:
            raise
        log.warning("%s; the audio alone was used", error)


def _audio_frames(source: Source) -> Iterator[InputFrame]:
    return (InputFrame({"audio": samples}) for samples in stream_audio_alone(source))


def _video_frames(source: Source, settings: InputSettings) -> Iterator[InputFrame]:
    """With the audio too, if the model takes it."""
    video = Video(source, max_seconds=math.inf)
    audio = stream_audio(video) if settings.modality == "av" else None
    for mouth in _mouths(video, settings):
        modalities: Clip = {} if mouth.crop is None else {"video": mouth.crop}
        if audio:
            try:
                modalities["audio"] = next(audio)
            except MediaError as error:
                log.warning("%s; using the lips alone", error)
                audio = None
        if mouth.crop is None:
            yield InputFrame(modalities, cut=mouth.cut)
        else:
            window = mouth.centre, mouth.step
            yield InputFrame(modalities, window, mouth.cut, mouth.face, mouth.track)


def _mouths(video: Video, settings: InputSettings) -> Iterator[MouthFrame]:
    face, cropped = settings.face, settings.cropped
    if cropped and face:
        raise UsageError("a video of the mouth alone has no faces to choose among")

    def finder() -> FaceFinder:
        return load_face_finder(find_landmark_file(settings.landmark_model))

    try:
        yield from stream_mouths(
            video, settings.crop, finder, face, cropped=cropped, make_scorer=SpeakerScorer
        )
    except NoFace as error:
        if error.any_face:
            raise
        if cropped:
            raise MediaError(f"{video.path}: its frames are blank") from None
        raise MediaError(f"{error}; if it shows only a mouth, give --cropped") from None


class _Ended(Exception):
    pass


def prefetch[Item](
    items: Iterable[Item],
    most: int,
    stop: Event | None = None,
    live_delay: int | None = None,
    on_take: Callable[[int], None] | None = None,
) -> Iterator[Item]:
    """The same items and the same error, made up to `most` items early.

    Once `stop` is set it gives those that are made, and the `live_delay` that are on their way.
    With each item, `on_take` is told how many more are waiting.
    """
    queue, unwanted = Queue[Item | Exception](most), Event()

    def make() -> None:
        try:
            for item in items:
                queue.put(item)
                if unwanted.is_set():
                    return
            raise _Ended
        except Exception as error:  # it is raised again in the thread that asked
            queue.put(error)

    def halt() -> None:
        unwanted.set()
        with suppress(Empty):
            queue.get_nowait()
        thread.join(None if live_delay is None else PATIENCE)

    thread = Thread(target=make, daemon=True)
    thread.start()
    atexit.register(halt)  # Python aborts if it ends while the thread is inside OpenCV
    left = math.inf
    try:
        while True:
            if stop and stop.is_set():
                left = min(left - 1, queue.qsize() + (live_delay or 0))
            if left <= 0:
                return
            try:
                made = queue.get(timeout=POLL if left == math.inf else PATIENCE)
            except Empty:
                if left == math.inf:
                    continue
                return
            if isinstance(made, _Ended):
                return
            if isinstance(made, Exception):
                raise made
            if on_take:
                on_take(queue.qsize())
            yield made
    finally:
        atexit.unregister(halt)
        halt()
