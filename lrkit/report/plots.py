"""A report's plots, each as a data URI.

They are SVG, so the browser's fonts draw any script. Shown as images, they can run nothing.
"""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import cv2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lrkit.data.directory import Utterance
from lrkit.media.video import FRAME_RATE
from lrkit.report.analysis import Curves
from lrkit.scoring.score import Score, WordCounts

WIDE, NARROW = 11.0, 5.4
STRIP_FRAMES = 18


@contextmanager
def drawing() -> Iterator[None]:
    """Figures are made and saved inside this."""
    style = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "0"}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_uri(figure: Figure) -> str:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", dpi=110, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"


def error_curves(curves: Curves, label: str, doubling: bool = False) -> str:
    figure, axes = _plot(NARROW, 3)
    for name, points in curves.items():
        line = axes.plot(list(points), _rates(points), marker="o", label=name)[0]
        low, high = zip(*(result.interval() for result in points.values()), strict=True)
        axes.fill_between(list(points), low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if doubling:
        axes.set_xscale("log", base=2)
    axes.set_xticks(list(points), list(map(str, points)))
    axes.set(xlabel=label, ylabel="WER (%)", ylim=(0, None))
    if len(curves) > 1:
        axes.legend()
    return as_uri(figure)


def error_bars(groups: Mapping[str, Score]) -> str:
    figure, axes = _plot(NARROW, 3)
    bars = axes.bar(list(groups), _rates(groups), width=0.6)
    axes.bar_label(bars, [f"n = {len(result.sentences)}" for result in groups.values()], fontsize=7)
    axes.set(xlabel="words in the sentence", ylabel="WER (%)", xlim=(-1, len(groups)))
    axes.margins(y=0.15)
    return as_uri(figure)


def precision_and_recall(words: Mapping[str, WordCounts]) -> str:
    figure, axes = _plot(WIDE, 3)
    places = np.arange(len(words))
    axes.bar(places - 0.2, [word.precision for word in words.values()], 0.4, label="precision")
    axes.bar(places + 0.2, [word.recall for word in words.values()], 0.4, label="recall")
    axes.set_xticks(places, [word[:20] for word in words], rotation=90)
    axes.set(ylabel="%", ylim=(0, 100), xlim=(-1, len(words)))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return as_uri(figure)


def mouth_strip(video: np.ndarray, utterance: Utterance, saliency: np.ndarray | None = None) -> str:
    """Evenly spaced frames on a time axis, with any word times under them."""
    seconds, (_, rows, columns, _) = len(video) / FRAME_RATE, video.shape
    shown = ((np.arange(STRIP_FRAMES) + 0.5) * len(video) / STRIP_FRAMES).astype(int)
    figure, axes = _plot(WIDE, WIDE / STRIP_FRAMES * rows / columns + 0.4, grid=False)
    frames = np.hstack(list(np.broadcast_to(video[shown], (len(shown), rows, columns, 3))))
    axes.imshow(frames, extent=(0, seconds, 0, 1), aspect="auto")
    if saliency is not None:
        heat = np.hstack(
            [cv2.GaussianBlur(frame, (0, 0), columns / 25) for frame in saliency[shown]]
        )
        heat /= max(heat.max(), 1e-12)
        axes.imshow(
            heat, "inferno", alpha=0.85 * heat**0.5, extent=(0, seconds, 0, 1), aspect="auto"
        )
    if words := utterance.words:
        axes.set_xticks([(start + end) / 2 for _, start, end in words], [w[0] for w in words])
        axes.set_xticks(sorted({time for word in words for time in word[1:]}), minor=True)
        axes.tick_params(which="major", length=0, pad=6)
        axes.tick_params(which="minor", length=14)
    axes.set(yticks=[], xlim=(0, seconds))
    return as_uri(figure)


def alignment(weights: np.ndarray, tokens: Sequence[str], frames: int, title: str) -> str:
    figure, axes = _plot(NARROW, min(1.3 + 0.13 * len(tokens), 14), grid=False)
    extent = 0, frames / FRAME_RATE, len(tokens) - 0.5, -0.5
    axes.imshow(weights, "Blues", aspect="auto", extent=extent, interpolation="nearest", vmin=0)
    axes.set_yticks(range(len(tokens)), tokens, fontsize=7)
    axes.set(xlabel="seconds", title=title)
    return as_uri(figure)


def over_time(weights: np.ndarray, title: str) -> str:
    """Of (time,) or (time, curves)."""
    figure, axes = _plot(NARROW, 2)
    axes.plot((np.arange(len(weights)) + 0.5) / FRAME_RATE, weights)
    axes.set(xlabel="seconds", title=title, ylim=(0, None), xlim=(0, len(weights) / FRAME_RATE))
    return as_uri(figure)


def over_channels(weights: np.ndarray) -> str:
    figure, axes = _plot(NARROW, 2)
    axes.bar(range(len(weights)), weights)
    axes.set(xlabel="channel", title="Channel attention", ylim=(0, 1))
    return as_uri(figure)


def _rates(scores: Mapping) -> list[float]:
    return [result.total.error_rate for result in scores.values()]


def _plot(width: float, height: float, grid: bool = True) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    if grid:
        axes.grid(axis="y", alpha=0.3)
    return figure, axes
