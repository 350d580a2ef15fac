"""Writing frames and audio as an MP4 file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from lrkit.core.files import atomic
from lrkit.media.audio import SAMPLE_RATE
from lrkit.media.video import FRAME_RATE


class VideoWriter:
    def __init__(
        self,
        container: OutputContainer,
        size: tuple[int, int],
        has_audio: bool,
        crf: int,
        preset: str,
        rate: int,
    ):
        options = {"preset": preset, "crf": str(crf), "threads": "1"}
        video = container.add_stream("libx264", rate, options)
        assert isinstance(video, av.VideoStream)
        video.codec_context.width, video.codec_context.height = size
        # Players prefer halved colour, which needs even sides.
        self._format = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
        video.codec_context.pix_fmt = self._format
        self._container, self._video, self._audio, self._samples = container, video, None, 0
        if has_audio:
            options = {"aac_coder": "fast"}
            self._audio = container.add_stream("aac", SAMPLE_RATE, options, layout="mono")
        self._converter = av.video.reformatter.VideoReformatter()

    def add_frame(self, pixels: np.ndarray) -> None:
        """(height, width, 3) RGB."""
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        converted = self._converter.reformat(frame, format=self._format, threads=1)
        self._container.mux(self._video.encode(converted))

    def add_audio(self, audio: np.ndarray) -> None:
        """int16 at 16 kHz."""
        assert self._audio
        block = av.AudioFrame.from_ndarray(audio[None], format="s16", layout="mono")
        block.sample_rate, block.pts = SAMPLE_RATE, self._samples
        self._samples += len(audio)
        self._container.mux(self._audio.encode(block))

    def end_audio(self) -> None:
        if self._audio:
            self._container.mux(self._audio.encode(None))
        self._audio = None

    def end(self) -> None:
        self.end_audio()
        self._container.mux(self._video.encode(None))


@contextmanager
def writing_video(
    path: Path,
    size: tuple[int, int],
    has_audio: bool,
    crf: int = 22,
    preset: str = "ultrafast",
    rate: int = FRAME_RATE,
) -> Iterator[VideoWriter]:
    with atomic(path) as temporary, av.open(f"file:{temporary}", "w", format="mp4") as container:
        yield (writer := VideoWriter(container, size, has_audio, crf, preset, rate))
        writer.end()


def write_video(path: Path, frames: np.ndarray, audio: np.ndarray | None = None) -> None:
    """`frames` is (time, height, width, 3) RGB; `audio` is int16 at 16 kHz."""
    with writing_video(path, (frames.shape[2], frames.shape[1]), audio is not None) as writer:
        if audio is not None:
            writer.add_audio(audio)
            writer.end_audio()
        for pixels in frames:
            writer.add_frame(pixels)
