"""Face detectors and landmark models: MediaPipe's, which are the default, and dlib's.

Both give the 68 landmarks of the iBUG scheme. Points are complex numbers, x + iy.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.media.display import Frame
from lrkit.media.landmark_file import DETECTOR_FILE, MESH_FILE

RIGHT_EYE, LEFT_EYE = slice(36, 42), slice(42, 48)
NOSE_AND_EYES, MOUTH = slice(27, 48), slice(48, 68)
CHIN_AND_LIPS = np.r_[5:12, MOUTH]
LIP_SHAPE_SIZE = 2 * len(CHIN_AND_LIPS)

MESH_TO_68 = [
    127, 227, 137, 215, 138, 136, 149, 176, 152, 400, 378, 365, 367, 435, 366, 447, 356,  # jaw
    70, 63, 105, 66, 55, 285, 296, 334, 293, 300,  # brows
    168, 197, 5, 4, 75, 97, 2, 326, 305,  # nose
    7, 159, 158, 155, 153, 144, 382, 385, 386, 249, 373, 380,  # eyes
    61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181,  # outer lips
    78, 82, 13, 312, 308, 317, 14, 87,  # inner lips
]  # fmt: skip
"""The vertices of Face Mesh that lie where dlib puts its landmarks."""
FOREHEAD, CHIN = 10, 152


class Box(NamedTuple):
    """A square of the picture."""

    centre: complex
    side: complex
    """Its top edge, from left to right: the length is the size, and the angle the roll."""
    sure: bool = False
    """Whether a detector has no doubt that it holds a face."""

    def patch(self, frame: Frame, size: int, colour: bool, most_samples: int) -> np.ndarray:
        return frame.patch(self.centre, self.side / size, (size, size), colour, most_samples)

    def at(self, points: np.ndarray, size: int) -> np.ndarray:
        """Where points of its patch are in the picture. They count from the patch's corner."""
        return self.centre + (points / size - (0.5 + 0.5j)) * self.side


class Fit(NamedTuple):
    landmarks: np.ndarray
    """(68,) complex."""
    depth: np.ndarray
    """(68,) pixels away from the camera. All 0 from a model that does not tell."""
    box: Box
    """Where to fit this face again."""


class FaceFinder(Protocol):
    def detect(self, frame: Frame, region: Box) -> list[Box]:
        """The faces in `region` that are about upright in it, down to a fifth of its size."""

    def fit(self, frame: Frame, box: Box) -> Fit | None:
        """The landmarks of the face in `box`, unless there is none."""


def eye_line(landmarks: np.ndarray, depth: np.ndarray | None = None) -> np.ndarray:
    """From eye to eye, for (..., 68) landmarks: its length is the scale and its angle the roll.

    With their `depth`, it is the line that the head would show if it faced the camera.
    """
    line = _between_eyes(landmarks)
    if depth is None or not depth.size:
        return line
    away = np.abs(_between_eyes(depth))
    length = np.hypot(np.abs(line), away)
    # In profile the eyes coincide, and the line from the nose's root to the lip tells the roll.
    level = line + 1j * (landmarks[..., 27] - landmarks[..., 51]) * away / length
    return level / np.abs(level) * length


def _between_eyes(values: np.ndarray) -> np.ndarray:
    return (values[..., LEFT_EYE] - values[..., RIGHT_EYE]).sum(-1) / 6  # faster than `mean`


def lip_shapes(landmarks: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """(fits, 68) to (fits, `LIP_SHAPE_SIZE`): x and y of the chin and the lips, as if the head
    faced the camera. They count in head widths, from the bottom of the nose."""
    depth = depth if depth.size else np.zeros(landmarks.shape)
    points = np.stack([landmarks.real, landmarks.imag, depth], -1).astype(np.float32)
    nose = points[:, 31:36].mean(1)
    across = (points[:, [15, 16, 22, 24, 26, 42, 45]] - points[:, [1, 0, 21, 19, 17, 39, 36]]).mean(
        1
    )
    across /= (width := np.linalg.norm(across, axis=1, keepdims=True))
    down = nose - points[:, [27, 36, 39, 42, 45]].mean(1)
    down -= across * np.vecdot(across, down)[:, None]
    down /= np.linalg.norm(down, axis=1, keepdims=True)
    axes = np.stack([across, down], -1) / width[:, None]
    return ((points[:, CHIN_AND_LIPS] - nose[:, None]) @ axes).reshape(-1, LIP_SHAPE_SIZE)


class MeshFinder:
    """BlazeFace (Bazarevsky et al., 2019) and Face Mesh (Kartynnik et al., 2019)."""

    DETECTOR_SIZE, MESH_SIZE = 128, 192
    MARGIN = 1.5
    """The mesh was trained on boxes this much larger than the face."""
    SURE, DOUBT = 1.0, -9.0
    """Logits. The mesh doubts a full profile, so it may go this low where the detector is sure."""

    def __init__(self, folder: Path):
        self._detector = _tflite(folder / DETECTOR_FILE, self.DETECTOR_SIZE, (896 * 16, 896))
        self._mesh = _tflite(folder / MESH_FILE, self.MESH_SIZE, (468 * 3, 1))
        grids = [
            (np.indices((n, n)).reshape(2, -1) + 0.5) * (self.DETECTOR_SIZE / n) for n in (16, 8)
        ]
        self._anchors = np.concatenate(
            [(x + 1j * y).repeat(count) for (y, x), count in zip(grids, (2, 6), strict=True)]
        )

    def detect(self, frame: Frame, region: Box) -> list[Box]:
        patch = region.patch(frame, self.DETECTOR_SIZE, colour=True, most_samples=2)
        rows, logits = self._detector(patch.astype(np.float32) / 127.5 - 1)
        found = np.flatnonzero(logits > 0)
        found = found[np.argsort(-logits[found])]
        # A row is the centre, the size, the eyes, the nose, the mouth and the ears.
        points = rows.reshape(-1, 16)[found].view(np.complex64)
        centres, sizes = points[:, 0] + self._anchors[found], points[:, 1].real
        rolls = points[:, 3] - points[:, 2] + 1j * (points[:, 2:4].mean(1) - points[:, 5])
        boxes, left = [], np.ones(len(found), bool)
        while left.any():
            best = left.argmax()
            same = left & (abs(centres - centres[best]) <= abs(sizes[best]) / 2)
            left &= ~same
            size = self.MARGIN * sizes[same].mean() / self.DETECTOR_SIZE
            side = size * region.side * np.exp(1j * np.angle(rolls[same].mean()))
            centre = region.at(centres[same].mean(), self.DETECTOR_SIZE)
            boxes.append(Box(complex(centre), complex(side), logits[found[best]] > self.SURE))
        return boxes

    def fit(self, frame: Frame, box: Box) -> Fit | None:
        patch = box.patch(frame, self.MESH_SIZE, colour=True, most_samples=1)
        vertices, logit = self._mesh(np.multiply(patch, 1 / 255, dtype=np.float32))
        if logit[0] < (self.DOUBT if box.sure else 0):
            return None
        x, y, z = vertices.reshape(-1, 3).T
        mesh = box.at(x + 1j * y, self.MESH_SIZE)
        roll = np.exp(1j * np.angle(1j * (mesh[FOREHEAD] - mesh[CHIN])))
        level = mesh / roll
        low = complex(level.real.min(), level.imag.min())
        extent = complex(level.real.max(), level.imag.max()) - low
        side = self.MARGIN * max(extent.real, extent.imag)
        following = Box(complex((low + extent / 2) * roll), complex(side * roll))
        return Fit(mesh[MESH_TO_68], z[MESH_TO_68] * (abs(box.side) / self.MESH_SIZE), following)


def _tflite(
    path: Path, size: int, outputs: tuple[int, int]
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A network from (size, size, 3) floats to flat `outputs` of those lengths, on one core."""
    lock = Lock()  # a network holds its tensors, and threads share a finder
    try:
        with _quiet():
            # LiteRT is twice as fast, but has no build for Python 3.15.
            network = _litert(path) if find_spec("ai_edge_litert") else _opencv(path)
            found = tuple(output.size for output in network(np.zeros((size, size, 3), np.float32)))
    except ValueError, RuntimeError, cv2.error:
        found = ()
    if found != outputs:
        raise LrkitError(f"{path}: damaged, or not MediaPipe's model of that name")

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        with lock:
            return [output.ravel() for output in network(pixels)]

    return run


def _litert(path: Path) -> Callable[[np.ndarray], list[np.ndarray]]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    results = [output["index"] for output in interpreter.get_output_details()]

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        interpreter.set_tensor(source, pixels[None])
        interpreter.invoke()
        return [interpreter.get_tensor(result) for result in results]

    return run


def _opencv(path: Path) -> Callable[[np.ndarray], list[np.ndarray]]:
    network = cv2.dnn.readNetFromTFLite(str(path))
    results = network.getUnconnectedOutLayersNames()

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        network.setInput(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None]))
        return [result.copy() for result in network.forward(results)]

    return run


@contextmanager
def _quiet() -> Iterator[None]:
    """LiteRT announces each model on standard error, and has no setting against it."""
    usual = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(usual, 2)
        os.close(usual)


class DlibFinder:
    """dlib's HOG detector and landmark predictor, which know only frontal faces."""

    WINDOW = 80
    """The width in pixels of the smallest face that the detector finds."""

    def __init__(self, landmark_file: Path):
        import dlib

        self._detector, self._rectangle = dlib.get_frontal_face_detector(), dlib.rectangle
        try:
            self._predictor = dlib.shape_predictor(str(landmark_file))
        except RuntimeError:
            raise LrkitError(f"{landmark_file}: not a dlib landmark model") from None
        if self._predictor(np.zeros((8, 8), np.uint8), dlib.rectangle(0, 0, 8, 8)).num_parts != 68:
            raise LrkitError(f"{landmark_file}: lrkit needs dlib's model with 68 landmarks")

    def detect(self, frame: Frame, region: Box, size: int = 5 * WINDOW) -> list[Box]:
        return [
            Box(
                complex(region.at(np.array(found.dcenter().x + 1j * found.dcenter().y), size)),
                region.side * found.width() / size,
            )
            for found in self._detector(region.patch(frame, size, False, 2), 0)
        ]

    def fit(self, frame: Frame, box: Box) -> Fit | None:
        # The predictor fits anything, so the detector must confirm the face.
        if not self.detect(frame, Box(box.centre, 1.5 * box.side), round(1.6 * self.WINDOW)):
            return None
        # It answers in whole pixels, so the face is enlarged.
        around, size = Box(box.centre, 2 * box.side), 4 * self.WINDOW
        middle = self._rectangle(size // 4, size // 4, 3 * size // 4, 3 * size // 4)
        shape = self._predictor(around.patch(frame, size, False, 2), middle)
        points = around.at(np.array([complex(p.x + 0.5, p.y + 0.5) for p in shape.parts()]), size)
        # Where the detector would put its box, judged from points that speech does not move.
        upper_face, eyes = points[17:48], complex(eye_line(points)) or 1
        side = 4.3 * float(np.abs(upper_face - upper_face.mean()).mean()) * eyes / abs(eyes)
        return Fit(points, np.zeros(68), Box(points[NOSE_AND_EYES].mean() + 0.36j * eyes, side))


@cache
def load_face_finder(landmark_file: Path) -> FaceFinder:
    """From a folder with MediaPipe's two models, or from dlib's file."""
    return MeshFinder(landmark_file) if landmark_file.is_dir() else DlibFinder(landmark_file)
