"""`lrkit align`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lrkit.cli.data import Face
from lrkit.cli.options import Cropped, Device, LandmarkModel, Model, Overwrite, TestData
from lrkit.core.errors import UsageError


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

    from lrkit.inference.align import align_data, align_video

    if video is None or text is None:
        align_data(model, data=data, out=out, overwrite=overwrite, device=device)
        return
    lines = align_video(
        model, video, text, out=out, overwrite=overwrite, device=device,
        landmark_model=landmark_model, face=face, cropped=cropped,
    )  # fmt: skip
    if not out:
        print(*lines, sep="\n")
