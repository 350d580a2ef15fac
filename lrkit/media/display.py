"""From a decoded frame to the picture that a player would show."""

import re
from dataclasses import dataclass
from threading import Lock

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, ColorTrc, VideoReformatter

from lrkit.media.hdr import to_standard_range

Margins = tuple[int, int, int, int]
"""Left, right, top and bottom, in stored pixels."""
_LOG_LEVEL = Lock()


def container_margins(container: InputContainer, stream: av.VideoStream) -> Margins:
    """What a QuickTime or Matroska file hides of the picture. PyAV tells it only in its log."""
    with _LOG_LEVEL:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            description = container.dumps_format()  # type: ignore[attr-defined, unused-ignore]
        finally:
            av.logging.set_level(level)
    own = re.search(rf"^  Stream #\d+:{stream.index}\D.*\n(   .*\n)*", description, re.MULTILINE)
    found = own and re.search(r"^ {6}Frame [Cc]ropping: (\d+)/(\d+)/(\d+)/(\d+)$", own[0], re.M)
    left, right, top, bottom = map(int, found.groups()) if found else (0, 0, 0, 0)
    return left, right, top, bottom


def display_turn(frame: av.VideoFrame) -> np.ndarray | None:
    """The 2x2 matrix that turns and mirrors the frame's (x, y), if it has one."""
    if not (stored := frame.side_data.get("DISPLAYMATRIX")):
        return None
    # FFmpeg shows the stored pixel (x, y) at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].astype(float)
    if a * d == b * c:
        return None
    turn = np.array([[a, c], [b, d]]) / np.hypot([a, c], [b, d])  # scale is in the pixel aspect
    return turn.round() if np.allclose(turn, turn.round(), atol=0.01) else turn


class Display:
    """How stored pictures of one size are cropped, stretched, turned and mirrored to be shown."""

    def __init__(
        self,
        stored: av.VideoFrame,
        pixel_aspect: float,
        margins: Margins,
        turn: np.ndarray | None,
        screen: tuple[int, int] | None,
    ):
        """With a `screen`, the picture is fitted into that width and height."""
        left, right, top, bottom = margins
        if left + right >= stored.width or top + bottom >= stored.height:
            left = right = top = bottom = 0
        self.stored_size, self.turn = (stored.width, stored.height), turn
        self._stretched_width = max(1, round(stored.width * pixel_aspect))
        columns = slice(round(left * pixel_aspect), round((stored.width - right) * pixel_aspect))
        self._visible = slice(top, stored.height - bottom), columns
        visible = np.array([columns.stop - columns.start, stored.height - top - bottom])
        linear = np.eye(2) if turn is None else turn
        extent = np.abs(linear) @ visible
        self.size = screen or (round(extent[0]), round(extent[1]))
        if screen:
            linear = linear * min(screen / extent)
        shift = (np.array(self.size) - 1) / 2 - linear @ (visible - 1) / 2
        self._matrix = np.column_stack([linear, shift])
        self._as_stored = np.array_equal(self._matrix, np.eye(2, 3))
        self._converters = {"gray": VideoReformatter(), "rgb24": VideoReformatter()}

    def show(self, stored: av.VideoFrame, colour: bool) -> np.ndarray:
        pixels = self._converted(stored, "rgb24" if colour else "gray")[self._visible]
        if stored.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            pixels = to_standard_range(pixels, hlg=stored.color_trc == ColorTrc.ARIB_STD_B67)
        # dlib silently finds no face in an array that is not contiguous.
        return np.ascontiguousarray(pixels) if self._as_stored else self._placed(pixels)

    def _converted(self, stored: av.VideoFrame, form: str) -> np.ndarray:
        plain = stored.format.name == "yuv420p" and self._stretched_width == stored.width
        if plain and form == "gray" and (plane := stored.planes[0]).line_size > 0:
            # The commonest case, done faster than FFmpeg does it and with the same result.
            luma = np.asarray(plane, np.uint8).reshape(-1, plane.line_size)[:, : stored.width]
            black, white = (0, 255) if stored.color_range == ColorRange.JPEG else (16, 235)
            gain = 255 / (white - black)
            return cv2.addWeighted(luma, gain, luma, 0, -black * gain)
        converter = self._converters[form]
        return converter.reformat(
            stored, self._stretched_width, format=form, threads=1
        ).to_ndarray()

    def _placed(self, pixels: np.ndarray) -> np.ndarray:
        (a, c, _), (b, d, _) = self._matrix
        if np.array_equal(self._matrix, self._matrix.round()) and abs(a * d - b * c) == 1:
            turned, down, across = (cv2.transpose(pixels), b, c) if b else (pixels, d, a)
            if turned.shape[1::-1] == self.size:  # right angles need no interpolation
                turned = cv2.flip(turned, 0) if down < 0 else turned
                return cv2.flip(turned, 1) if across < 0 else np.ascontiguousarray(turned)
        if (shrink := 1 / np.hypot(a, b)) > 1.25:  # or it would alias
            pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 * shrink)
        return cv2.warpAffine(pixels, self._matrix, self.size)


@dataclass(frozen=True)
class Frame:
    """A decoded frame, converted to an array only when asked."""

    stored: av.VideoFrame
    display: Display

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as shown."""
        return self.display.size

    def pixels(self, colour: bool = False) -> np.ndarray:
        """(height, width) grey or (height, width, 3) RGB."""
        return self.display.show(self.stored, colour)
