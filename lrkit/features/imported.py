"""Features that Kaldi or ESPnet made: matrices in ark files, which take the crops' place."""

from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.files import read_text
from lrkit.data.directory import FRAME_SHIFT
from lrkit.data.tables import parse_time, split_entry
from lrkit.media.container import require_file
from lrkit.media.video import FRAME_RATE, MAX_SECONDS


def rows_per_frame(directory: Path) -> float:
    """From Kaldi's `frame_shift` file. Without one, a row is a video frame."""
    if not (path := directory / FRAME_SHIFT).exists():
        return 1.0
    if not 0.001 <= (shift := parse_time(read_text(path).strip(), path)) <= 1:
        raise LrkitError(f"{path}: expected the seconds from row to row, such as 0.01")
    return 1 / (shift * FRAME_RATE)


def read_matrix(entry: str, rows: float) -> np.ndarray:
    """(time, columns) at the video's frame rate. The `rows` of one frame lie side by side."""
    try:
        from kaldi_native_io import FloatMatrix
    except ImportError:
        raise LrkitError("feats.scp needs a package: pip install kaldi-native-io") from None
    file, place = split_entry(entry)
    require_file(Path(file))  # Kaldi's reader would run a command, or read standard input
    try:
        matrix = np.array(FloatMatrix.read(f"{Path(file).absolute()}{place}").numpy())
    except (RuntimeError, MemoryError):
        raise MediaError(f"{entry}: expected a Kaldi matrix there, and found none whole") from None
    frames = round(len(matrix) / rows)
    if not 0 < frames <= MAX_SECONDS * FRAME_RATE or not np.isfinite(matrix).all():
        raise MediaError(f"{entry}: empty, not finite, or longer than {MAX_SECONDS} seconds")
    taken = (np.arange(frames) * rows + 1e-6).astype(int)[:, None] + range(max(round(rows), 1))
    return matrix.take(taken, 0, mode="clip").reshape(frames, -1)
