"""One picture of many clips' crops, so that a wrong crop is seen before training on it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import cv2
import numpy as np

from lrkit.core.files import write_bytes
from lrkit.features.records import read_video
from lrkit.features.shards import Record

ROWS, COLUMNS, TILE_HEIGHT = 24, 12, 48
LABEL_WIDTH, FONT_SIZE = 260, 13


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


def _label(key: str) -> np.ndarray:
    """On up to three lines. Of a longer id the middle is left out, as its ends tell it apart."""
    label, lines = np.full((TILE_HEIGHT, LABEL_WIDTH, 3), 255, np.uint8), [""]
    font = cv2.FontFace("uni")
    for letter in key if len(key) <= 60 else f"{key[:28]}...{key[-29:]}":
        if (
            cv2.getTextSize((0, 0), lines[-1] + letter, (0, 0), font, FONT_SIZE)[2]
            > LABEL_WIDTH - 8
        ):
            lines.append("")
        lines[-1] += letter
    for number, line in enumerate(lines):
        baseline = round(TILE_HEIGHT / 2 + (number + 0.8 - len(lines) / 2) * (FONT_SIZE + 2))
        cv2.putText(label, line, (4, baseline), (0, 0, 0), font, FONT_SIZE)
    return label


def _row(key: str, clip: np.ndarray) -> np.ndarray:
    strip = np.hstack(list(clip[np.linspace(0, len(clip) - 1, COLUMNS, dtype=int)]))
    strip = np.broadcast_to(strip[..., ::-1], (*strip.shape[:2], 3))  # OpenCV writes BGR
    width = round(strip.shape[1] * TILE_HEIGHT / strip.shape[0])
    return np.hstack([_label(key), cv2.resize(strip, (width, TILE_HEIGHT))])
