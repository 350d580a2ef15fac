"""One picture of many clips' crops, so that a wrong crop is seen before training on it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import cv2
import numpy as np

from lrkit.core.files import write_bytes
from lrkit.features.records import read_video
from lrkit.features.shards import Record

ROWS, COLUMNS, TILE_HEIGHT, LABEL_WIDTH = 24, 12, 48, 200


def write_contact_sheet(path: Path, records: Mapping[str, Record]) -> None:
    """A row for each of some evenly spread clips, after those that were hardest to track."""
    keys = sorted(records)
    gaps = {key: gap for key in keys if (gap := records[key].notes.get("bridged_frames"))}
    hardest = sorted(gaps, key=lambda key: -gaps[key])[: ROWS // 4]
    spread = [keys[n] for n in np.linspace(0, len(keys) - 1, ROWS - len(hardest), dtype=int)]
    write_sheet(path, ((key, read_video(records[key])) for key in dict.fromkeys(hardest + spread)))


def write_sheet(path: Path, clips: Iterable[tuple[str, np.ndarray]]) -> None:
    """Each is a label, and (time, height, width, channels) crops."""
    rows = [_row(key, clip) for key, clip in clips]
    write_bytes(path, cv2.imencode(".png", np.vstack(rows))[1].tobytes())


def _row(key: str, clip: np.ndarray) -> np.ndarray:
    label = np.full((TILE_HEIGHT, LABEL_WIDTH, 3), 255, np.uint8)
    cv2.putText(
        label, key[-24:], (4, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA
    )
    strip = np.hstack(list(clip[np.linspace(0, len(clip) - 1, COLUMNS, dtype=int)]))
    strip = np.broadcast_to(strip[..., ::-1], (*strip.shape[:2], 3))  # OpenCV writes BGR
    width = round(strip.shape[1] * TILE_HEIGHT / strip.shape[0])
    return np.hstack([label, cv2.resize(strip, (width, TILE_HEIGHT))])
