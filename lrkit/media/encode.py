"""Writing frames and sound as an MP4 file."""

from pathlib import Path

import av
import numpy as np

from lrkit.core.files import atomic
from lrkit.media.audio import SAMPLE_RATE
from lrkit.media.video import FRAME_RATE


def write_video(path: Path, frames: np.ndarray, sound: np.ndarray | None = None) -> None:
    """`frames` is (time, height, width, 3) RGB; `sound` is int16 at 16 kHz."""
    with atomic(path) as temporary, av.open(f"file:{temporary}", "w", format="mp4") as container:
        options = {"preset": "ultrafast", "crf": "22", "threads": "1"}
        picture = container.add_stream("libx264", FRAME_RATE, options)
        assert isinstance(picture, av.VideoStream)
        picture.height, picture.width = frames.shape[1:3]
        if sound is not None:
            voice = container.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
            block = av.AudioFrame.from_ndarray(sound[None], format="s16", layout="mono")
            block.sample_rate, block.pts = SAMPLE_RATE, 0
            container.mux([*voice.encode(block), *voice.encode(None)])
        converter = av.video.reformatter.VideoReformatter()
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            container.mux(picture.encode(converter.reformat(frame, format="yuv420p", threads=1)))
        container.mux(picture.encode(None))
