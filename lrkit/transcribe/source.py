"""Taking from a file or a live source what a model reads: mouth crops, audio or both."""

import atexit
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from queue import Empty, Queue
from threading import Event, Thread

from lrkit.core.errors import LrkitError, MediaError, UsageError
from lrkit.core.log import log
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.modality import Clip
from lrkit.media.audio import stream_audio, stream_audio_alone
from lrkit.media.container import Live, Source
from lrkit.media.faces import FaceFinder, load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.stream import LIVE_DELAY, MouthFrame, stream_mouths
from lrkit.media.tracking import NoFace
from lrkit.media.video import FRAME_RATE, Video
from lrkit.transcribe.segmenter import LONGEST, Moment, Piece, clip_of, split

MAX_SECONDS = 30
"""Of a file that is read as one utterance."""
POLL = 0.1
PATIENCE = 1.0
"""Seconds to wait for a live source once it is no longer wanted. It may have stalled for good."""


class ClipReader:
    def __init__(self, files: ModelDir, landmark_model: str | PathLike[str] | None = None):
        self._crop, self._modality = files.config.crop, files.config.model.modality
        if self._crop.mode == "imported":
            raise LrkitError(f"{files.path}: it reads another toolkit's features, and not video")
        self._landmark_model = Path(landmark_model) if landmark_model else None

    def pieces(
        self, source: Source, face: int | None = None, cropped: bool = False
    ) -> Iterator[Piece]:
        """A recording of any length, as utterances and the stillness between them."""
        return (piece for piece in self.all_pieces(source, face, cropped) if piece.clip)

    def all_pieces(
        self,
        source: Source,
        face: int | None = None,
        cropped: bool = False,
        stop: Event | None = None,
    ) -> Iterator[Piece]:
        """The same, with a piece that has an empty clip wherever there is no face."""
        live = isinstance(source, Live)
        moments = ahead(
            self._moments(source, face, cropped), LONGEST, stop, LIVE_DELAY if live else None
        )
        return up_to_any_fault(moments, lambda readable: split(readable, self._crop, live=live))

    def read(self, path: Path, face: int | None = None, cropped: bool = False) -> Clip:
        """A short file as one utterance, in the modalities that it has throughout."""
        moments = list(islice(self._moments(path, face, cropped), MAX_SECONDS * FRAME_RATE + 1))
        if len(moments) > MAX_SECONDS * FRAME_RATE:
            raise MediaError(f"{path}: longer than {MAX_SECONDS} seconds; cut it into utterances")
        if not (clip := clip_of(moments)):
            raise MediaError(f"{path}: the face is lost for more than a second")
        return clip

    def _moments(self, source: Source, face: int | None, cropped: bool) -> Iterator[Moment]:
        """A model of both modalities makes do with the one that a recording has."""
        if self._modality == "audio":
            yield from _heard(source)
            return
        seen = self._seen(source, face, cropped)
        try:
            first = next(seen)
        except MediaError as error:
            if self._modality == "video" or isinstance(source, Live):
                raise
            try:
                first = next(seen := _heard(source))
            except MediaError:
                raise error from None
            log.warning("%s; using the audio alone", error)
        has_face = has_audio = False
        try:
            for moment in chain([first], seen):
                has_face, has_audio = (
                    has_face or "video" in moment.modalities,
                    "audio" in moment.modalities,
                )
                yield moment
        except MediaError as error:
            if has_face or not has_audio:
                raise
            log.warning("%s; the audio alone was used", error)

    def _seen(self, source: Source, face: int | None, cropped: bool) -> Iterator[Moment]:
        video = Video(source, max_seconds=math.inf)
        audio = stream_audio(video) if self._modality == "av" else None
        for mouth in self._mouths(video, face, cropped):
            modalities: Clip = {} if mouth.crop is None else {"video": mouth.crop}
            if audio:
                try:
                    modalities["audio"] = next(audio)
                except MediaError as error:
                    log.warning("%s; using the lips alone", error)
                    audio = None
            if mouth.crop is None:
                yield Moment(modalities, cut=mouth.cut)
            else:
                yield Moment(
                    modalities, (mouth.centre, mouth.step), mouth.cut, mouth.face, mouth.track
                )

    def _mouths(self, video: Video, face: int | None, cropped: bool) -> Iterator[MouthFrame]:
        if cropped and face:
            raise UsageError("a video of the mouth alone has no faces to choose among")
        try:
            yield from stream_mouths(video, self._crop, self._finder, face, cropped=cropped)
        except NoFace as error:
            if error.any_face or cropped:
                raise
            raise MediaError(f"{error}; if it shows only a mouth, give --cropped") from None

    def _finder(self) -> FaceFinder:
        return load_face_finder(find_landmark_file(self._landmark_model))


def _heard(source: Source) -> Iterator[Moment]:
    return (Moment({"audio": samples}) for samples in stream_audio_alone(source))


class _Ended(Exception):
    pass


def ahead[Item](
    items: Iterable[Item], most: int, stop: Event | None = None, live_delay: int | None = None
) -> Iterator[Item]:
    """The same items and the same error, made up to `most` items early.

    Once `stop` is set it gives those that are made, and the `live_delay` that are on their way.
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
            yield made
    finally:
        atexit.unregister(halt)
        halt()


def up_to_any_fault[Item, Result](
    items: Iterable[Item], stage: Callable[[Iterable[Item]], Iterable[Result]]
) -> Iterator[Result]:
    """If the items end in a `MediaError`, `stage` finishes what it holds before that is raised."""
    faults = []

    def readable() -> Iterator[Item]:
        try:
            yield from items
        except MediaError as fault:
            faults.append(fault)

    yield from stage(readable())
    if faults:
        raise faults[0]
