"""A copy of a video that shows the crop that was read, and the words."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from lrkit.core.errors import MediaError
from lrkit.core.log import log
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.inference.mending import Reading
from lrkit.inference.subtitles import cues
from lrkit.media.audio import stream_sound
from lrkit.media.crop import CropSettings
from lrkit.media.drawing import Captioner, outline
from lrkit.media.encode import writing_video
from lrkit.media.video import FRAME_RATE, Video

SPEAKING, SILENT = (60, 230, 90), (190, 190, 190)


def previewed(
    readings: Iterable[Reading], path: Path, crop: CropSettings, out: Path, overwrite: bool
) -> Iterator[Reading]:
    """Pass the readings on, and draw each on the frames of a second pass through the file."""
    require_replaceable([out], "preview", overwrite)
    video = Video(path, max_seconds=math.inf)
    sound, frames = stream_sound(video), video.frames()
    frames = chain([next(frames)], frames)  # the sound is timed from the first
    try:
        heard = chain([next(sound)], sound)
    except MediaError as error:
        log.info("%s, so the preview is silent", error)
        heard = None
    width, height = (side - side % 2 for side in video.size)
    captioner = Captioner((width, height))
    with (
        replacing(out, "preview", overwrite) as temporary,
        writing_video(temporary, (width, height), heard is not None) as writer,
    ):
        for reading in readings:
            yield reading
            piece, stretch = reading.piece, reading.stretch
            subtitles, colour = cues(stretch), SPEAKING if stretch.words else SILENT
            numbered = enumerate(piece.windows, piece.start)
            for (number, window), frame in zip(numbered, frames, strict=False):
                picture = np.array(frame.pixels(colour=True)[:height, :width])
                if window:
                    outline(picture, *window, (crop.width, crop.height), colour)
                for cue in subtitles:
                    if cue.start <= number / FRAME_RATE < cue.end:
                        captioner.draw(picture, cue.lines)
                if stretch.kind == "no_face":
                    captioner.draw(picture, ["(no face)"])
                writer.add_picture(picture)
                if heard:
                    writer.add_sound(next(heard))
