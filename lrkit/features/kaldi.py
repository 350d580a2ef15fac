"""Features that Kaldi or ESPnet made: matrices in ark files, which take the crops' place."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.files import read_text
from lrkit.data.directory import FRAME_SHIFT, Utterance
from lrkit.data.tables import parse_time, read_table, split_entry
from lrkit.media.container import require_file
from lrkit.media.video import FRAME_RATE, MAX_SECONDS

USUAL_RATES = (25, 30, 50, 60, 100)
MEASURED_UTTERANCES = 20


def rows_per_frame(directory: Path, utterances: Sequence[Utterance]) -> float:
    """From Kaldi's `frame_shift` file or, as ESPnet may write none, from some durations."""
    if (path := directory / FRAME_SHIFT).exists():
        if not 0.001 <= (shift := parse_time(read_text(path).strip(), path)) <= 1:
            raise LrkitError(f"{path}: expected the seconds from row to row, such as 0.01")
        return 1 / (shift * FRAME_RATE)
    durations = read_table(path) if (path := directory / "utt2dur").exists() else {}
    rows = seconds = 0.0
    for u in utterances[:MEASURED_UTTERANCES]:
        if u.matrix and (u.segment or u.id in durations):
            with suppress(MediaError):  # extraction rejects it, with the reason
                rows += len(_read(u.matrix))
                seconds += (
                    u.segment.end - u.segment.start
                    if u.segment
                    else parse_time(durations[u.id], path)
                )
    return min(USUAL_RATES, key=lambda rate: abs(rate * seconds - rows)) / FRAME_RATE


def _read(entry: str) -> np.ndarray:
    from kaldi_native_io import FloatMatrix

    file, place = split_entry(entry)
    require_file(Path(file))  # Kaldi's reader would run a command, or read standard input
    try:
        return np.array(FloatMatrix.read(f"{Path(file).absolute()}{place}").numpy())
    except RuntimeError, MemoryError:
        raise MediaError(f"{entry}: expected a Kaldi matrix there, and found none whole") from None


def read_matrix(entry: str, rows: float) -> np.ndarray:
    """(time, columns) at the video's frame rate. The `rows` of one frame lie side by side."""
    matrix = _read(entry)
    frames = round(len(matrix) / rows)
    if not 0 < frames <= MAX_SECONDS * FRAME_RATE or not np.isfinite(matrix).all():
        raise MediaError(f"{entry}: empty, not finite, or longer than {MAX_SECONDS} seconds")
    taken = (np.arange(frames) * rows + 1e-6).astype(int)[:, None] + range(max(round(rows), 1))
    return matrix.take(taken, 0, mode="clip").reshape(frames, -1)
