"""Face tracks that belong to a data directory, in its tracks.scp, and are not a cache.

They say which face speaks, which tracking the utterance again could not tell.
"""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from lrkit.core.errors import LrkitError, MediaError
from lrkit.data.tables import split_entry
from lrkit.features.shards import Record, write_arrays
from lrkit.media.container import require_file
from lrkit.media.tracking import Track
from lrkit.media.video import FRAME_RATE, Video


def write_track(file: BinaryIO, track: Track, start: int, size: tuple[int, int]) -> int:
    """For the frames from `start` on, of a video of this width and height. Returns its offset."""
    offset, header = file.tell(), np.array([start, track.frames, *size, track.bridged_frames, 1])
    arrays = [track.fitted, track.landmarks, track.hidden, track.motion, track.depth]
    write_arrays(file, [header, *arrays])
    return offset


def read_track(entry: str, video: Video) -> Track:
    file, place = split_entry(entry)
    require_file(Path(file))
    try:
        record = Record(Path(file), int(place[1:] or 0), {})
        header, fitted, landmarks, hidden, motion = map(record.array, range(5))
        start, frames, width, height, bridged, *has_depth = header.tolist()
        depth = record.array(5) if has_depth else np.zeros(0)
    except LrkitError, ValueError:
        raise MediaError(f"{entry}: damaged, or not a face track") from None
    span = [round((seconds or 0) * FRAME_RATE) for seconds in (video.start, video.end)]
    if span != [start, start + frames]:
        raise MediaError(f"{entry}: this face track is for other times than those in segments")
    if video.size != (width, height):
        raise MediaError(f"{video.path}: its face track was made for a {width}x{height} video")
    return Track(fitted, landmarks, frames, bridged, 0, hidden=hidden, motion=motion, depth=depth)
