"""From a decoded frame to the image that a player would show, or to a patch of that."""

import cmath
import struct
from dataclasses import dataclass
from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, ColorTrc, VideoReformatter

Margins = tuple[int, int, int, int]
"""Left, right, top and bottom, in stored pixels."""
MOST_SAMPLES = 32
"""Along each side of a pixel of a patch. It bounds the memory that a wild scale can take."""
RED_AND_BLUE = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 5: (0.299, 0.114), 6: (0.299, 0.114)}
"""Their shares of luma, by FFmpeg's number for the colour space: BT.709, unspecified, BT.601."""
WHITE_NITS, HLG_PEAK_NITS, GAMMA = 203, 1000, 2.4
KNEE = 0.8
"""Light up to this share of white is kept as it is. Brighter light is squeezed into the rest."""
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def container_margins(stream: av.VideoStream) -> Margins:
    """What a QuickTime or Matroska file hides of each frame."""
    stored = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    top, bottom, left, right = struct.unpack_from("<4I", stored)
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
        (a, c, x), (b, d, y) = self._matrix
        only_turned = not (screen or any(margins)) and self._stretched_width == stored.width
        right_angle = (a, b) == (d, -c) and abs(a) + abs(b) == 1 and not a * b
        self.rotation = (complex(a, b), complex(x, y)) if only_turned and right_angle else None
        """If the stored point z is simply shown at `turn * z + shift`, those two."""
        self._converters = {"gray": VideoReformatter(), "rgb24": VideoReformatter()}
        self._last_shown = dict[bool, tuple[av.VideoFrame, np.ndarray]]()
        self._last_planes: tuple[av.VideoFrame, list[np.ndarray]] | None = None

    def planes(self, stored: av.VideoFrame, count: int) -> list[np.ndarray] | None:
        """Views of Y, U and V, for the usual kind of frame, which at most is turned to be shown."""
        if (last := self._last_planes) and last[0] is stored and len(last[1]) >= count:
            return last[1][:count]
        usual = stored.format.name in ("yuv420p", "yuvj420p") and stored.colorspace in RED_AND_BLUE
        if not (usual and self.rotation) or _is_hdr(stored):
            return None
        planes = stored.planes[:count]
        if planes[0].line_size < 0:
            return None
        views = [np.asarray(p, np.uint8).reshape(-1, p.line_size)[:, : p.width] for p in planes]
        self._last_planes = stored, views
        return views

    def shown(self, stored: av.VideoFrame, colour: bool) -> np.ndarray:
        """The last picture is kept, since one frame gives many patches."""
        last = self._last_shown.get(colour)
        if last is None or last[0] is not stored:
            last = self._last_shown[colour] = stored, self._show(stored, colour)
        return last[1]

    def _show(self, stored: av.VideoFrame, colour: bool) -> np.ndarray:
        pixels = self._converted(stored, "rgb24" if colour else "gray")[self._visible]
        if _is_hdr(stored):
            pixels = _to_standard_range(pixels, hlg=stored.color_trc == ColorTrc.ARIB_STD_B67)
        return np.ascontiguousarray(pixels) if self._as_stored else self._placed(pixels)

    def _converted(self, stored: av.VideoFrame, form: str) -> np.ndarray:
        plain = stored.format.name == "yuv420p" and self._stretched_width == stored.width
        if plain and form == "gray" and (plane := stored.planes[0]).line_size > 0:
            # The commonest case, done faster than FFmpeg does it and with the same result.
            luma = np.asarray(plane, np.uint8).reshape(-1, plane.line_size)[:, : stored.width]
            return _grey(stored, luma)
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
        return self.display.shown(self.stored, colour)

    def patch(
        self,
        centre: complex,
        step: complex,
        size: tuple[int, int],
        colour: bool = False,
        most_samples: int = MOST_SAMPLES,
    ) -> np.ndarray:
        """As `warp` of its pixels. Converting all of a large frame takes as long as decoding it."""
        if not (planes := self.display.planes(self.stored, 3 if colour else 1)):
            return warp(self.pixels(colour), centre, step, size, most_samples)
        turn, shift = self.display.rotation or (1, 0)
        centre, step = (centre - shift) / turn, step / turn
        luma = warp(planes[0], centre, step, size, most_samples)
        if not colour:
            return _grey(self.stored, luma)
        halved = (centre - 0.5 - 0.5j) / 2, step / 2
        chroma = [warp(plane, *halved, size, most_samples) for plane in planes[1:]]
        matrix = _rgb_matrix(self.stored.colorspace, _is_full_range(self.stored))
        return cv2.transform(cv2.merge([luma, *chroma]), matrix)

    def plain_patch(
        self, centre: complex, step: complex, size: tuple[int, int], colour: bool = False
    ) -> np.ndarray:
        """As scripts cut one with OpenCV: one sample to a pixel, and black beyond the frame.

        Their grey is of FFmpeg's RGB, which rounds down, and so is darker than the stored luma.
        """
        rgb = self.pixels(colour=True)
        pixels = rgb if colour else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return warp(pixels, centre, step, size, 1, cv2.BORDER_CONSTANT)

    def thumbnail(self, size: tuple[int, int]) -> np.ndarray:
        """Grey, and sampled sparsely."""
        if not (planes := self.display.planes(self.stored, 1)):
            return cv2.resize(self.pixels(), size)
        quarters = round(cmath.phase((self.display.rotation or [1])[0]) / (np.pi / 2))
        small = cv2.resize(planes[0], size[::-1] if quarters % 2 else size)
        return _grey(self.stored, np.rot90(small, -quarters).copy() if quarters else small)


def warp(
    image: np.ndarray,
    centre: complex,
    step: complex,
    size: tuple[int, int],
    most_samples: int = MOST_SAMPLES,
    border: int = cv2.BORDER_REPLICATE,
) -> np.ndarray:
    """A (width, height) patch round `centre`, in which one pixel across is `step` of `image`.

    Points are complex numbers, x + iy, which makes a similarity transform one multiplication.
    """
    width, height = size
    # Sampling sparsely would alias, and make the patch depend on the video's resolution.
    fine = min(max(1, round(abs(step))), most_samples)
    step /= fine
    corner = centre - step * complex(fine * width - 1, fine * height - 1) / 2
    matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    patch = cv2.warpAffine(
        image,
        matrix,
        (fine * width, fine * height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=border,
    )
    return patch if fine == 1 else cv2.resize(patch, size, interpolation=cv2.INTER_AREA)


def _is_hdr(stored: av.VideoFrame) -> bool:
    return stored.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


def _is_full_range(stored: av.VideoFrame) -> bool:
    return stored.color_range == ColorRange.JPEG


def _grey(stored: av.VideoFrame, luma: np.ndarray) -> np.ndarray:
    black, gain = (0, 1.0) if _is_full_range(stored) else (16, 255 / 219)
    return cv2.addWeighted(luma, gain, luma, 0, -black * gain)


@cache
def _rgb_matrix(colour_space: int, full_range: bool) -> np.ndarray:
    """From (Y, U, V, 1)."""
    red, blue = RED_AND_BLUE[colour_space]
    green, u, v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
    mix = np.array([[1, 0, v], [1, -u * blue / green, -v * red / green], [1, u, 0]])
    mix *= 1 if full_range else [255 / 219, 255 / 224, 255 / 224]
    return np.column_stack([mix, -mix @ [0 if full_range else 16, 128, 128]])


def _to_standard_range(pixels: np.ndarray, hlg: bool) -> np.ndarray:
    """For grey or RGB pixels of 8 bits, whose curve is HLG or else PQ."""
    if pixels.ndim == 2:
        return cv2.LUT(pixels, _grey_levels(hlg))
    return _encoded(cv2.transform(cv2.LUT(pixels, _light(hlg)), BT2020_TO_BT709))


@cache
def _grey_levels(hlg: bool) -> np.ndarray:
    return _encoded(_light(hlg))


def _encoded(light: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(cv2.pow(light.clip(0, 1), 1 / GAMMA), alpha=255)


@cache
def _light(hlg: bool) -> np.ndarray:
    """For each of 256 levels, the light on an ordinary screen, whose white is 1."""
    signal = np.linspace(0, 1, 256)
    if hlg:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = HLG_PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    else:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        nits = 10_000 * ratio ** (8192 / 1305)
    light = nits / WHITE_NITS
    excess = np.maximum(light - KNEE, 0)
    return (light - excess + (1 - KNEE) * excess / (1 - KNEE + excess)).astype(np.float32)
