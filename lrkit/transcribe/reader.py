"""From a video to its timed words. `LipReader._decode` has the steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Event

from lrkit.core.errors import MediaError, UsageError
from lrkit.core.log import log
from lrkit.decoding.confidence import UNSURE_ADVICE, checked_minimum
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.setups import Choice, StoredSetups
from lrkit.experiment.model_dir import find_model
from lrkit.media.container import Live, Source
from lrkit.media.video import FRAME_RATE
from lrkit.transcribe.live import Endpointer, warm_up
from lrkit.transcribe.recognize import Decoded, SegmentDecoder, merge_fragments
from lrkit.transcribe.result import Stretch, Transcription
from lrkit.transcribe.segmenter import split_at_pauses
from lrkit.transcribe.source import Backlog, InputFrame, InputSettings, read_frames

PathName = str | PathLike[str]


class LipReader:
    """What `lrkit.load_model` returns.

    Its methods raise `LrkitError`, naming the video and the cause, if that cannot be read. `face`
    counts from the left, from 1; without it, whoever speaks is read. A `cropped` video shows only
    the mouth.
    """

    def __init__(
        self,
        directory: PathName,
        *,
        lm: Choice = None,
        grammar: Choice = None,
        second_lm: Choice = None,
        lexicon: Choice = None,
        hot_words: Sequence[str] = (),
        min_confidence: float | None = None,
        device: str = "auto",
        landmark_model: PathName | None = None,
    ):
        least = checked_minimum(min_confidence)
        self._model = model = TrainedRecognizer(find_model(directory), device)
        self._input = InputSettings.of(model.files, landmark_model)
        language, settings = StoredSetups(model.files).choose(
            lm, grammar, second_lm, lexicon, hot_words
        )
        self._decoder = SegmentDecoder(model, language, settings, least)

    def transcribe(
        self,
        video: PathName,
        *,
        face: int | None = None,
        cropped: bool = False,
        preview: PathName | None = None,
        overwrite: bool = False,
    ) -> Transcription:
        """Read a file of any length with the modalities that the model has. Its name is not used.

        `preview` is an MP4 file to write, with the crop and the words drawn on the video. It
        replaces only an earlier preview, unless `overwrite` is set.
        """
        return Transcription.of(
            self.stream(video, face=face, cropped=cropped, preview=preview, overwrite=overwrite)
        )

    def stream(
        self,
        video: PathName,
        *,
        face: int | None = None,
        cropped: bool = False,
        preview: PathName | None = None,
        overwrite: bool = False,
    ) -> Iterator[Stretch]:
        """The stretches of `transcribe`, as they are read."""
        path = Path(video)
        results = self._decode(path, face, cropped)
        if preview:
            from lrkit.transcribe.preview import previewed

            if Path(preview).resolve() == path.resolve():
                raise UsageError(f"{video}: its preview would replace it")
            results = previewed(results, path, self._model.config.crop, Path(preview), overwrite)
        return _stretches(_with_warnings(path, results))

    def live(
        self,
        source: PathName,
        *,
        face: int | None = None,
        cropped: bool = False,
        stop: Event | None = None,
        on_partial: Callable[[str], None] | None = None,
    ) -> Iterator[Stretch]:
        """The stretches of a camera, a pipe, a URL or "-" (standard input), each as it ends.

        It ends when the source does or `stop` is set, after reading what was being said.
        `on_partial` is called with the words so far, and with "" when they no longer apply.
        """
        live = Live(str(source))
        results = self._decode(live, face, cropped, stop, on_partial)
        return _stretches(_with_warnings(live, results))

    def _decode(
        self,
        source: Source,
        face: int | None,
        cropped: bool,
        stop: Event | None = None,
        on_partial: Callable[[str], None] | None = None,
    ) -> Iterator[Decoded]:
        """Each step takes from the one before as it needs, so memory does not grow with length."""
        settings, faults = self._input._replace(face=face, cropped=cropped), list[MediaError]()
        backlog = endpointer = None
        if isinstance(source, Live):
            warm_up(self._decoder, settings)
            backlog = Backlog(source)
            endpointer = Endpointer(self._decoder, backlog, on_partial)
        frames = _until_fault(read_frames(source, settings, stop, backlog), faults)
        segments = split_at_pauses(frames, settings.crop, endpointer)
        decoded = self._decoder.decode_all(segments, endpointer.ended if endpointer else None)
        merged = merge_fragments(decoded, self._decoder.decode)
        while True:
            with self._model.sparing_a_core():  # only while this runs, and not the caller
                result = next(merged, None)
            if endpointer:
                endpointer.show("")
            if result is None:
                break
            yield result
        if faults:
            raise faults[0]


def _until_fault(frames: Iterable[InputFrame], faults: list[MediaError]) -> Iterator[InputFrame]:
    """A broken file just ends, so that the later steps finish what they hold."""
    try:
        yield from frames
    except MediaError as fault:
        faults.append(fault)


def _with_warnings(source: Source, results: Iterable[Decoded]) -> Iterator[Stretch]:
    """Says once how much may be speech and is not in the transcript."""
    utterances, unsure, seconds, unread = 0, 0, 0.0, 0.0
    try:
        for segment, stretch, *_ in results:
            utterances += bool(stretch.words)
            if stretch.unsure:
                if isinstance(source, Live) and not unsure:  # its end may be hours away
                    log.info("%s: leaving out what is probably wrong, from %.1f s",
                             source, stretch.start)  # fmt: skip
                unsure, seconds = unsure + 1, seconds + stretch.end - stretch.start
            elif not (stretch.words or segment.still):
                unread += segment.active_frames / FRAME_RATE
            yield stretch
    finally:  # also if the file breaks off
        wordless = f"the model can read no words in {unread:.1f} s that may be speech"
        if unsure:
            log.warning("%s: left out %d of %d utterances (%.1f s) as probably wrong%s. %s",
                        source, unsure, utterances, seconds, f", and {wordless}" * bool(unread),
                        UNSURE_ADVICE)  # fmt: skip
        elif unread:
            log.warning("%s: %s", source, wordless)
    if not (utterances or unread):
        log.warning("%s: nothing is said", source)


def _stretches(parts: Iterable[Stretch]) -> Iterator[Stretch]:
    """A long time without words is read in parts, and is one stretch."""
    waiting = None
    for stretch in parts:
        if waiting and waiting.kind == stretch.kind:
            stretch = replace(stretch, start=waiting.start)
        elif waiting:
            yield waiting
        waiting = None if stretch.words else stretch
        if stretch.words:
            yield stretch
    if waiting:
        yield waiting
