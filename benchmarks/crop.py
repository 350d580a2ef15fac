"""Accuracy and speed of mouth cropping, on folders of videos or on single ones.

    python benchmarks/crop.py VIDEOS... [--mouths TABLE] [--mediapipe PYTHON] [--dlib]

It measures `extract`'s path (`track_face`, `crop_mouth`) and `transcribe`'s (`stream_mouths`).
A TABLE is tab-separated, with mouth_x, mouth_y and eye_distance in pixels, and names videos by the
ends of their paths: in the columns `file` and `frame`, or in `clip` for one place in a whole clip.

The peers are MediaPipe's own tracker, in a PYTHON that has mediapipe 0.10.21 and av, and dlib on
every frame. All sides decode the video and cut crops, on the same core, and CPU time is counted.
"""

import argparse
import csv
import json
import math
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import av
import cv2
import numpy as np

# lrkit is imported inside functions, since MediaPipe's interpreter runs this file too.

SUFFIXES = {".mp4", ".mpg", ".webm", ".avi", ".mkv", ".mov"}
TOLERANCE = 0.25
"""In eye distances."""


def decoded(path, form):
    converter = av.video.reformatter.VideoReformatter()
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        tick = -1
        for frame in container.decode(video=0):
            # Like lrkit, a peer skips what is beyond 25 frames a second.
            if (now := round((frame.time or 0) * 25)) != tick or frame.time is None:
                tick = now
                image = converter.reformat(frame, format=form, threads=1).to_ndarray()
                yield np.ascontiguousarray(image)


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def serve_mediapipe():
    """Answers each path on standard input with its seconds. One graph serves all videos."""
    from mediapipe.python.solutions.face_mesh import FaceMesh

    def crop(path):
        for image in decoded(path, "rgb24"):
            image.flags.writeable = False  # or it is copied
            for face in mesh.process(image).multi_face_landmarks or ():
                lip, (height, width) = face.landmark[13], image.shape[:2]
                cv2.getRectSubPix(image, (96, 96), (lip.x * width, lip.y * height))

    with FaceMesh(max_num_faces=1) as mesh:
        mesh.process(np.zeros((64, 64, 3), np.uint8))
        for line in sys.stdin:
            print(timed(crop, json.loads(line))[0], flush=True)


def mediapipe_peer(python, stack):
    command, pipe = [python, __file__, "--serve"], subprocess.PIPE
    peer = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def seconds(path):
        print(json.dumps(str(path)), file=peer.stdin, flush=True)
        return float(peer.stdout.readline() or sys.exit("MediaPipe's interpreter failed"))

    return seconds


def dlib_peer():
    import dlib

    from lrkit.media.landmark_file import DLIB, find_landmark_file

    detector = dlib.get_frontal_face_detector()
    predictor = dlib.shape_predictor(str(find_landmark_file(DLIB)))

    def crop(path):
        for grey in decoded(path, "gray"):
            for box in detector(grey, 0)[:1]:
                mouth = np.mean([(p.x, p.y) for p in predictor(grey, box).parts()[48:]], axis=0)
                cv2.getRectSubPix(grey, (96, 96), mouth)

    return lambda path: timed(crop, path)[0]


def lrkit_paths(config):
    """Each gives the seconds, the mouth's centres (nan if unseen), the cuts and the most faces."""
    from lrkit.experiment.config import load_config
    from lrkit.media.crop import crop_mouth, mouth_poses
    from lrkit.media.faces import load_face_finder
    from lrkit.media.landmark_file import find_landmark_file
    from lrkit.media.stream import stream_mouths
    from lrkit.media.tracking import track_face
    from lrkit.media.video import Video

    crop = load_config(config).crop.replace(mode="track")
    finder = load_face_finder(find_landmark_file())

    def extract(path):
        video, start = Video(path), time.process_time()
        crop_mouth(video, crop, track := track_face(video, finder))
        seconds, centres = time.process_time() - start, mouth_poses(track, crop.anchor)[0]
        centres[track.hidden] = np.nan
        return seconds, centres, len(track.cuts), track.other_faces + 1

    def stream(path):
        video = Video(path, max_seconds=math.inf)
        mouths = stream_mouths(video, crop, lambda: finder, warn=lambda _: None)
        seconds, mouths = timed(list, (m._replace(crop=m.crop is not None) for m in mouths))
        drop = 1j * crop.drop * crop.width / crop.span
        centres = [m.centre - drop * m.step if m.crop and not m.bridged else np.nan for m in mouths]
        return seconds, np.array(centres), sum(m.cut for m in mouths), max(m.faces for m in mouths)

    return {"extract": extract, "stream": stream}


def read_labels(tables):
    labels = defaultdict(list)
    for table in tables:
        with table.open(encoding="utf-8-sig") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                labels[Path(row.get("file") or row["clip"]).parts].append(row)
    return labels


def label_errors(rows, centres):
    """In eye distances. A label for a whole clip is compared with the median place."""
    for row in rows:
        centre = complex(np.nanmedian(centres.real), np.nanmedian(centres[centres == centres].imag))
        if "frame" in row:
            centre = centres[min(int(row["frame"]), len(centres) - 1)]
        label = complex(float(row["mouth_x"]), float(row["mouth_y"]))
        yield abs(centre - label) / float(row["eye_distance"])


def measure(name, run, path, rows, tally, errors):
    from lrkit.core.errors import MediaError

    start = time.process_time()
    try:
        seconds, centres, cuts, faces = run(path)
    except MediaError as error:
        print(f"{name}: refused {error}")
        tally.update(refused=1, seconds=time.process_time() - start)
        errors += [math.nan] * len(rows)
        return
    if cuts or faces > 1:
        print(f"{name}: {path}: {cuts} cuts or changes of face, up to {faces} faces")
    tally.update(seconds=seconds, frames=len(centres), cuts=cuts, with_face=1)
    errors += label_errors(rows, centres)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--mouths", type=Path, action="append", default=[])
    parser.add_argument("--mediapipe", metavar="PYTHON")
    parser.add_argument("--dlib", action="store_true")
    parser.add_argument("--clips", type=int, help="take only so many, evenly spread")
    parser.add_argument("--config", default="lite")
    options = parser.parse_args()

    if hasattr(os, "sched_setaffinity"):  # the peer inherits it
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    found = (p for v in options.videos for p in (sorted(v.rglob("*")) if v.is_dir() else [v]))
    if not (paths := [path for path in found if path.suffix.lower() in SUFFIXES]):
        parser.error("no videos there")
    paths = paths[:: max(1, len(paths) // (options.clips or len(paths)))][: options.clips]
    labels, ours = read_labels(options.mouths), lrkit_paths(options.config)
    tallies, errors = defaultdict(Counter), defaultdict(list)
    with ExitStack() as stack:
        peers = {"dlib": dlib_peer()} if options.dlib else {}
        if options.mediapipe:
            peers["MediaPipe"] = mediapipe_peer(options.mediapipe, stack)
        for path in paths:
            parts = path.absolute().parts
            rows = [row for start in range(len(parts)) for row in labels.get(parts[start:], ())]
            for name, run in ours.items():
                measure(name, run, path, rows, tallies[name], errors[name])
            for name, peer in peers.items():
                tallies[name]["seconds"] += peer(path)

    frames = max(tallies[name]["frames"] for name in ours)
    print(f"{len(paths)} videos, {frames} frames in those with a face")
    for name, tally in tallies.items():
        each = 1000 * tally["seconds"] / (frames or math.nan)
        print(f"{name}: {tally['seconds']:.2f} s, {each:.2f} ms a frame")
        if name not in ours:
            continue
        print(f"  a face in {tally['with_face']}, refused {tally['refused']}, cuts {tally['cuts']}")
        if len(off := np.array(errors[name])):
            bad, median = np.mean(~(off <= TOLERANCE)), np.nanmedian(off)
            print(f"  {bad:.2%} of {len(off)} labels missed or off; median error {median:.3f}")
        for peer in peers:
            print(f"  {tallies[peer]['seconds'] / tally['seconds']:.2f} times as fast as {peer}")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    serve_mediapipe() if sys.argv[1:] == ["--serve"] else main()
