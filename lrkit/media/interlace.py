"""Interlaced video made whole, with a frame for each field."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import av
from av.filter import Graph


def deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Frames that are not marked as interlaced pass unchanged."""
    for _, alike in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        graph = None
        for frame in chain(alike, [None]):
            if graph is None and frame and frame.interlaced_frame:
                graph = _graph(frame)
            if graph is not None:
                graph.push(frame)
                yield from _ready(graph)
            elif frame:
                yield frame


def _graph(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or 1),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    fields = graph.add("bwdif", mode="send_field", deint="interlaced")
    graph.link_nodes(source, fields, graph.add("buffersink")).configure()
    return graph


def _ready(graph: Graph) -> Iterator[av.VideoFrame]:
    while True:
        try:
            yield graph.vpull()
        except BlockingIOError, EOFError:
            return
