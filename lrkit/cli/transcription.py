"""`lrkit transcribe` and `lrkit align`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from lrkit.cli.data import Face
from lrkit.cli.options import (
    Cropped,
    Device,
    Grammar,
    HotWords,
    LandmarkModel,
    Lexicon,
    Lm,
    MinConfidence,
    Model,
    Overwrite,
    SecondLm,
    TestData,
)
from lrkit.core.errors import UsageError
from lrkit.core.log import console, log


def transcribe(
    videos: Annotated[list[str], Argument(help="Videos of any length.")],
    model: Model,
    form: Annotated[
        Literal["txt", "json", "srt", "vtt", "ctm"] | None,
        Option("--format", show_default="the ending of --out, or txt"),
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="A file, or a folder for one file per video.", show_default="printed"),
    ] = None,
    preview: Annotated[
        Path | None, Option(help="Write this MP4, with the mouth and the words drawn on it.")
    ] = None,
    overwrite: Overwrite = False,
    live: Annotated[
        bool,
        Option("--live", help="Read a camera (0, /dev/video0), a URL, a pipe or - as it plays."),
    ] = False,
    face: Face = None,
    cropped: Cropped = False,
    lm: Lm = None,
    grammar: Grammar = None,
    second_lm: SecondLm = None,
    lexicon: Lexicon = None,
    hot_words: HotWords = None,
    min_confidence: MinConfidence = None,
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Read the lips in videos, as text, timed words or subtitles."""
    from lrkit import load_model
    from lrkit.transcribe.outputs import Transcripts

    transcripts = Transcripts.plan(
        videos, form, out, preview=preview, live=live, overwrite=overwrite
    )
    reader = load_model(
        model,
        lm=lm,
        grammar=grammar,
        second_lm=second_lm,
        lexicon=lexicon,
        hot_words=hot_words or (),
        min_confidence=min_confidence,
        device=device,
        landmark_model=landmark_model,
    )
    if live:
        with _ctrl_c() as pressed, _words_so_far() as show:
            log.info("reading %s; Ctrl-C ends it", videos[0])
            transcripts.write(
                partial(reader.live, face=face, cropped=cropped, stop=pressed, on_partial=show)
            )
    else:
        transcripts.write(
            partial(reader.stream, face=face, cropped=cropped, preview=preview, overwrite=overwrite)
        )
    raise Exit(int(transcripts.failed))


@contextmanager
def _words_so_far() -> Iterator[Callable[[str], None] | None]:
    """A function that replaces the last line of the terminal, if standard error is one."""
    from rich.cells import cell_len
    from rich.live import Live
    from rich.text import Text

    def show(words: str) -> None:
        while words and cell_len(words) >= console.width:
            words = words[1:]
        line.update(Text(words, "dim"), refresh=True)

    # FORCE_COLOR makes the console take a pipe for a terminal.
    if not (sys.stderr.isatty() and console.is_interactive):
        yield None
        return
    with Live(
        Text(), console=console, auto_refresh=False, transient=True, redirect_stdout=False
    ) as line:
        console.show_cursor()  # a killed program could not bring it back
        yield show


@contextmanager
def _ctrl_c() -> Iterator[Event]:
    """The first press sets the event, and a second interrupts as usual."""
    pressed, usual = Event(), signal.getsignal(signal.SIGINT)

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        pressed.set()

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)


def align(
    model: Model,
    video: Annotated[Path | None, Argument(help="A video of one utterance.")] = None,
    text: Annotated[str | None, Option(help="What is said in the video.")] = None,
    data: TestData = None,
    out: Annotated[
        Path | None,
        Option(help="The CTM to write.", show_default="DATA/words.ctm; a video's is printed"),
    ] = None,
    overwrite: Overwrite = False,
    min_confidence: Annotated[
        float | None,
        Option(help="Refuse a text that fits less well; 0 aligns any.", show_default="0.06"),
    ] = None,
    face: Face = None,
    cropped: Cropped = False,
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Find when each word of a known text is spoken, in a data directory or a video."""
    if (video is None) != (text is None) or (video and data):
        raise UsageError("give either a video and its --text, or a directory as --data")
    if face is not None and video is None:
        raise UsageError("a directory's face is chosen by `lrkit extract --face`")
    if cropped and video is None:
        raise UsageError("a directory of mouth videos is extracted with crop.mode=cropped")

    from lrkit.transcribe.align import align_data, align_video

    if video is None or text is None:
        align_data(
            model,
            data=data,
            out=out,
            overwrite=overwrite,
            device=device,
            min_confidence=min_confidence,
        )
        return
    lines = align_video(
        model, video, text, out=out, overwrite=overwrite, device=device,
        landmark_model=landmark_model, face=face, cropped=cropped, min_confidence=min_confidence,
    )  # fmt: skip
    if not out:
        print(*lines, sep="\n")
