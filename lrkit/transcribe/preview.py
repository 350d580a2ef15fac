"""A copy of a video that shows the crop that was read, and the words in any script."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from unicodedata import bidirectional, category

import cv2
import numpy as np
from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont, features

from lrkit.core.errors import MediaError, some
from lrkit.core.log import log
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.media.audio import stream_audio
from lrkit.media.crop import CropSettings
from lrkit.media.encode import writing_video
from lrkit.media.video import FRAME_RATE, Video
from lrkit.transcribe.recognize import Decoded
from lrkit.transcribe.writers import cues

SPEAKING, SILENT = (60, 230, 90), (190, 190, 190)
LINES_IN_IMAGE = 16
SUBPIXEL_BITS = 4


def previewed(
    results: Iterable[Decoded], path: Path, crop: CropSettings, out: Path, overwrite: bool
) -> Iterator[Decoded]:
    """Pass the results on, and draw each on the frames of a second pass through the file."""
    require_replaceable([out], "preview", overwrite)
    video = Video(path, max_seconds=math.inf)
    samples, frames = stream_audio(video, any_length=True), video.frames()
    frames = chain([next(frames)], frames)  # the audio is timed from the first
    try:
        audio = chain([next(samples)], samples)
    except MediaError as error:
        log.info("%s, so the preview is silent", error)
        audio = None
    width, height = (side - side % 2 for side in video.size)
    captioner = Captioner((width, height))
    with (
        replacing(out, "preview", overwrite) as temporary,
        writing_video(temporary, (width, height), audio is not None) as writer,
    ):
        for result in results:
            yield result
            segment, stretch = result.segment, result.stretch
            subtitles, colour = cues(stretch), SPEAKING if stretch.trusted_words else SILENT
            numbered = enumerate(segment.windows, segment.start)
            for (number, window), frame in zip(numbered, frames, strict=False):
                image = np.array(frame.pixels(colour=True)[:height, :width])
                if window:
                    outline(image, *window, (crop.width, crop.height), colour)
                for cue in subtitles:
                    if cue.start <= number / FRAME_RATE < cue.end:
                        captioner.draw(image, cue.lines)
                if stretch.kind == "no_face":
                    captioner.draw(image, ["(no face)"])
                writer.add_frame(image)
                if audio:
                    writer.add_audio(next(audio))


def outline(
    image: np.ndarray, centre: complex, step: complex, size: tuple[int, int], colour: tuple
) -> None:
    """Of the patch that `faces.warp` takes for the same arguments."""
    across, down = size[0] / 2, size[1] / 2 * 1j
    corners = centre + step * np.array(
        [-across - down, across - down, across + down, down - across]
    )
    points = (np.column_stack([corners.real, corners.imag]) * 2**SUBPIXEL_BITS).astype(np.int32)
    thickness = 1 + len(image) // 400
    cv2.polylines(image, [points], True, colour, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


class Captioner:
    """Writes white text on a dark band at the foot of images of one size."""

    def __init__(self, size: tuple[int, int]):
        self._width, self._height = size
        self._font_file = f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"
        self._lines: Sequence[str] = ()
        self._ink = np.zeros((0, 0, 1), np.uint8)
        self._warned = False

    def draw(self, image: np.ndarray, lines: Sequence[str]) -> None:
        if lines != self._lines:
            self._lines, self._ink = lines, self._rendered("\n".join(lines))
        rows, columns, _ = self._ink.shape
        top, left = (self._height - rows) * 19 // 20, (self._width - columns) // 2
        band = image[top : top + rows, left : left + columns]
        band[:] = np.maximum(band // 3, self._ink)

    def _rendered(self, text: str) -> np.ndarray:
        self._choose_font(text)
        font = ImageFont.truetype(self._font_file, max(self._height // LINES_IN_IMAGE, 10))
        measuring = ImageDraw.Draw(Image.new("L", (1, 1)))
        left, top, right, bottom = measuring.textbbox((0, 0), text, font, align="center")
        margin = font.size // 3
        image = Image.new("L", (int(right - left + 2 * margin), int(bottom - top + 2 * margin)))
        ImageDraw.Draw(image).text((margin - left, margin - top), text, 255, font, align="center")
        image.thumbnail((self._width, self._height))
        return np.asarray(image)[..., None]

    def _choose_font(self, text: str) -> None:
        """Keep the font while it has every letter. Say once if the text cannot be drawn right."""
        letters = set("".join(text.split()))
        for path in chain([self._font_file], _installed_fonts()):
            if letters <= _letters_of(path):
                self._font_file = path
                break
        if missing := sorted(letters - _letters_of(self._font_file)):
            fault = f"no installed font has {some(missing)}; install one, such as Noto Sans"
        elif any(map(_needs_shaping, letters)) and not features.check("raqm"):
            fault = "its letters must be joined or reordered; install the FriBiDi library"
        else:
            return
        if not self._warned:
            log.warning("the preview cannot draw `%s` as it should be: %s", text, fault)
        self._warned = True


def _needs_shaping(letter: str) -> bool:
    return bidirectional(letter) in ("R", "AL") or category(letter) in ("Mc", "Mn")


def _installed_fonts() -> Iterator[str]:
    """Upright ones first. Matplotlib's own are left out: one has a placeholder for everything."""
    fonts = (f for f in font_manager.fontManager.ttflist if get_data_path() not in f.fname)
    ranked = sorted(fonts, key=lambda f: (f.style != "normal", f.weight != 400, f.fname))
    yield from (font.fname for font in ranked)


@cache
def _letters_of(font_file: str) -> frozenset[str]:
    return frozenset(map(chr, FT2Font(font_file).get_charmap()))
