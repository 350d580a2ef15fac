"""Mouth cropping on one core: lrkit against dlib's detector and predictor on every frame.

    python benchmarks/crop.py VIDEO_DIR [--clips 40] [--mouths mouths.tsv] [--stream VIDEO]

Both sides decode the video and cut the same size of crop. With --mouths (columns: clip, mouth_x,
mouth_y, eye_distance; clips relative to that file) it also checks every listed mouth centre.
With --stream it also times the crops of one long video, as `transcribe` gets them.
"""

import argparse
import csv
import math
import time
from pathlib import Path

import av
import cv2
import dlib
import numpy as np

from lrkit.core.errors import MediaError
from lrkit.experiment.config import load_config
from lrkit.media.crop import crop_mouth, mouth_poses
from lrkit.media.faces import load_face_finder
from lrkit.media.landmark_file import find_landmark_file
from lrkit.media.stream import stream_mouths
from lrkit.media.tracking import track_face
from lrkit.media.video import FRAME_RATE, Video


def crop_every_frame(path, detector, predictor, settings):
    crops, converter = [], av.video.reformatter.VideoReformatter()
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for frame in container.decode(video=0):
            grey = converter.reformat(frame, format="gray", threads=1).to_ndarray()
            grey = np.ascontiguousarray(grey)
            for box in detector(grey, 0)[:1]:
                mouth = np.mean([(p.x, p.y) for p in predictor(grey, box).parts()[48:]], axis=0)
                crops.append(cv2.getRectSubPix(grey, (settings.width, settings.height), mouth))
    return crops


def crop_with_lrkit(path, finder, settings):
    video = Video(path)
    return crop_mouth(video, settings, track_face(video, finder))


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def check_mouths(table, finder):
    errors = []
    with table.open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            try:
                centres, _ = mouth_poses(track_face(Video(table.parent / row["clip"]), finder))
            except MediaError as error:
                print(f"rejected {error}")
                continue
            listed = complex(float(row["mouth_x"]), float(row["mouth_y"]))
            centre = complex(np.median(centres.real), np.median(centres.imag))
            eyes = float(row["eye_distance"])
            errors.append(abs(centre - listed) / eyes)
            if errors[-1] > 0.1:
                middle = abs(centres[len(centres) // 2] - listed) / eyes
                print(f"{row['clip']}: {errors[-1]:.3f} over the clip, {middle:.3f} at its middle")
    print(
        f"mouth centres: {sum(error <= 0.1 for error in errors)} of {len(errors)} within 0.1 eye "
        f"distances, median error {np.median(errors):.3f}"
    )


def time_stream(path, finder, settings):
    start, cpu = time.perf_counter(), time.process_time()
    video = Video(path, max_seconds=math.inf)
    seconds = sum(1 for _ in stream_mouths(video, settings, lambda: finder)) / FRAME_RATE
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(
        f"{path}: {seconds:.0f} s of {video.size[0]}x{video.size[1]} in {wall:.1f} s "
        f"({cpu:.1f} s of CPU), {seconds / wall:.0f} times real time"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--clips", type=int, default=40)
    parser.add_argument("--config", default="lite")
    parser.add_argument("--mouths", type=Path)
    parser.add_argument("--stream", type=Path, action="append", default=[])
    options = parser.parse_args()

    cv2.setNumThreads(1)
    paths = sorted(p for p in options.videos.rglob("*") if p.suffix in (".mp4", ".mpg"))
    paths = paths[:: max(1, len(paths) // options.clips)][: options.clips]
    settings, landmark_file = load_config(options.config).crop, find_landmark_file()
    finder = load_face_finder(landmark_file)
    detector, predictor = dlib.get_frontal_face_detector(), dlib.shape_predictor(str(landmark_file))
    plain = ours = 0.0
    for path in paths:
        plain += timed(crop_every_frame, path, detector, predictor, settings)
        ours += timed(crop_with_lrkit, path, finder, settings)
    print(f"dlib on every frame  {1000 * plain / len(paths):6.1f} ms a clip")
    print(f"lrkit                {1000 * ours / len(paths):6.1f} ms a clip")
    print(f"ratio                {plain / ours:6.1f} on {len(paths)} clips")
    for path in options.stream:
        time_stream(path, finder, settings)
    if options.mouths:
        check_mouths(options.mouths, finder)


if __name__ == "__main__":
    main()
