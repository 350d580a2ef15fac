"""`lrkit transcribe`."""

import signal
from collections.abc import Iterator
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
    Model,
    Overwrite,
    SecondLm,
)
from lrkit.core.log import log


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
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Read the lips in videos, as text, timed words or subtitles."""
    from lrkit import load_model
    from lrkit.inference.transcript_files import Transcripts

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
        device=device,
        landmark_model=landmark_model,
    )
    if live:
        with _ctrl_c() as pressed:
            log.info("reading %s; Ctrl-C ends it", videos[0])
            transcripts.write(partial(reader.live, face=face, cropped=cropped, stop=pressed))
    else:
        transcripts.write(
            partial(reader.stream, face=face, cropped=cropped, preview=preview, overwrite=overwrite)
        )
    raise Exit(int(transcripts.failed))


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
