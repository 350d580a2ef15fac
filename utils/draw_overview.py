"""Draws docs/overview.png from the demo recipe's first test clip, as its model reads it.

bash egs/demo/run.sh && python utils/draw_overview.py egs/demo
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lrkit
from lrkit.experiment.model_dir import ModelDir
from lrkit.media.crop import crop_mouth, windows
from lrkit.media.video import FRAME_RATE, Video
from lrkit.transcribe.preview import outline

FACES, MOUTHS, GREEN = 6, 14, (60, 230, 90)


def spread(frames, count):
    return np.hstack([frames[int((n + 0.5) * len(frames) / count)] for n in range(count)])


def draw(work):
    clip, model = Path(lrkit.read_data_dir(work / "data/test")[0].video), work / "exp/lite"
    video, crop = Video(clip), ModelDir(model).config.crop
    faces = [np.array(frame.pixels(colour=True)) for frame in video]
    for face, window in zip(faces, windows(video.size, crop, None), strict=False):
        outline(face, *window, (crop.width, crop.height), GREEN)
    strips = spread(faces, FACES), spread(crop_mouth(video, crop, None).crops[..., 0], MOUTHS)
    heights = [strip.shape[0] / strip.shape[1] for strip in strips]
    figure, seconds = Figure(figsize=(9, 3.3), layout="constrained"), len(faces) / FRAME_RATE
    rows = figure.subplots(3, sharex=True, height_ratios=[*heights, 0.05])
    for axes, strip in zip(rows, strips, strict=False):
        axes.imshow(strip, "gray", extent=(0, seconds, 0, 1), aspect="auto")
    for word in lrkit.load_model(model).transcribe(clip).words:
        rows[2].axvspan(word.start, word.end, facecolor="#d7f5dd", edgecolor="white", lw=3)
        rows[2].text((word.start + word.end) / 2, 0.5, word.word, ha="center", va="center", size=13)
    for axes, label in zip(rows, ["video", "mouth", "words"], strict=True):
        axes.set(yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center")
        axes.tick_params(bottom=axes is rows[2])
    rows[2].set_xlabel("seconds; a synthetic talker with invented words, read without audio")
    figure.savefig(Path(__file__).parents[1] / "docs/overview.png", dpi=100)


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
