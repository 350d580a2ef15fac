"""`lrkit transcribe`."""

from typing import Annotated

from typer import Argument, Exit

from lrkit.cli.options import (
    Device,
    Grammar,
    HotWords,
    LandmarkModel,
    Lexicon,
    Lm,
    Model,
    SecondLm,
)
from lrkit.core.errors import MediaError
from lrkit.core.log import log


def transcribe(
    videos: Annotated[list[str], Argument(help="Videos of one utterance each.")],
    model: Model,
    lm: Lm = None,
    grammar: Grammar = None,
    second_lm: SecondLm = None,
    lexicon: Lexicon = None,
    hot_words: HotWords = None,
    landmark_model: LandmarkModel = None,
    device: Device = "auto",
) -> None:
    """Read the lips in videos."""
    from lrkit import load_model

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
    refused = False
    for video in videos:
        try:
            text = reader.transcribe(video).text
        except MediaError as error:
            log.error("%s", error)
            refused = True
        else:
            print(text if len(videos) == 1 else f"{video}\t{text}", flush=True)
    raise Exit(int(refused))
