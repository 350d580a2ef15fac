"""`lrkit crop`: a video of the mouth alone, and a table of where it was on each frame."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from lrkit.core.errors import MediaError, UsageError, some
from lrkit.core.jobs import run_jobs
from lrkit.core.log import log, progress
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.media.audio import stream_audio
from lrkit.media.crop import CropSettings
from lrkit.media.encode import writing_video
from lrkit.media.faces import FaceFinder, load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.stream import MouthFrame, stream_mouths
from lrkit.media.tracking import ScorerFactory
from lrkit.media.video import Video

HEADER = "frame\tface\tmouth_x\tmouth_y\teye_distance\tseen\n"
CRF = 12
"""Nearly lossless, since models will read it."""


def crop_videos(
    videos: Sequence[Path],
    out: Path,
    crop: CropSettings,
    *,
    face: int | None = None,
    landmark_model: Path | None = None,
    overwrite: bool = False,
    jobs: int | None = 1,
    make_scorer: ScorerFactory | None = None,
) -> list[Path]:
    """Write NAME.mp4 and NAME.tsv in `out` for each video. Returns those that were refused."""
    videos = list(dict.fromkeys(videos))
    names = Counter(video.stem.casefold() for video in videos)
    if alike := [str(video) for video in videos if names[video.stem.casefold()] > 1]:
        raise UsageError(f"{some(alike)} would get the same name; crop them into separate folders")
    if out.is_file():
        raise UsageError(f"{out} is a file; name a folder")
    # A system's crop is taken from any video, whatever the corpus that it was set up for.
    crop = crop if crop.mode == "fixed" and crop.face else crop.replace(mode="track")
    job = _Cropping(out, crop, face, find_landmark_file(landmark_model), overwrite, make_scorer)
    targets = [path for video in videos for path in job.targets(video)]
    sources = {video.resolve() for video in videos}
    if replaced := [str(path) for path in targets if path.resolve() in sources]:
        raise UsageError(f"{some(replaced)} would be replaced by its crop; choose another --out")
    require_replaceable(targets, "crop", overwrite)
    refused = []
    with progress("cropping", len(videos)) as advance:
        for video, fault, remark in run_jobs(job.run, videos, jobs):
            if fault:
                log.error("%s", fault)
                refused.append(video)
            elif remark:
                log.warning("%s: %s", video, remark)
            advance(1)
    log.info("%s: cropped %d of %d videos", out, len(videos) - len(refused), len(videos))
    return refused


@dataclass(frozen=True)
class _Cropping:
    out: Path
    crop: CropSettings
    face: int | None
    landmark_model: Path
    overwrite: bool
    make_scorer: ScorerFactory | None

    def targets(self, video: Path) -> tuple[Path, Path]:
        return self.out / f"{video.stem}.mp4", self.out / f"{video.stem}.tsv"

    def run(self, path: Path) -> tuple[Path, str | None, str]:
        """The video, why it was refused, and what else the user should know."""
        remarks = list[str]()
        try:
            self._write(path, remarks)
        except MediaError as error:
            return path, str(error), ""
        return path, None, "; ".join(remarks)

    def _finder(self) -> FaceFinder:
        return load_face_finder(self.landmark_model)

    def _write(self, path: Path, remarks: list[str]) -> None:
        video, crop = Video(path, max_seconds=math.inf), self.crop
        samples = stream_audio(video, any_length=True)
        mouths = stream_mouths(
            video, crop, self._finder, self.face, remarks.append, make_scorer=self.make_scorer
        )
        mouths = chain([next(mouths)], mouths)  # the audio is timed from the first frame
        try:
            audio = chain([next(samples)], samples)
        except MediaError as error:
            audio = None
            remarks.append(f"its crop is silent: {str(error).removeprefix(f'{path}: ')}")
        black, (mp4, tsv) = np.zeros((crop.height, crop.width, 3), np.uint8), self.targets(path)
        with (
            replacing(tsv, "crop", self.overwrite) as new_tsv,
            replacing(mp4, "crop", self.overwrite) as new_mp4,
            new_tsv.open("w", encoding="utf-8", newline="\n") as table,
            writing_video(new_mp4, (crop.width, crop.height), audio is not None, CRF) as writer,
        ):
            table.write(HEADER)
            for number, mouth in enumerate(mouths):
                table.write(_row(number, mouth, crop))
                writer.add_frame(black if mouth.crop is None else black + mouth.crop)
                if audio:
                    writer.add_audio(next(audio))


def _row(number: int, mouth: MouthFrame, crop: CropSettings) -> str:
    if mouth.crop is None:
        return f"{number}\t0\tnan\tnan\tnan\t0\n"
    centre = mouth.centre - 1j * crop.drop * mouth.step * crop.width / crop.span
    place = f"{centre.real:.1f}\t{centre.imag:.1f}\t{mouth.eye_distance:.1f}"
    return f"{number}\t{mouth.face}\t{place}\t{int(not mouth.bridged)}\n"
