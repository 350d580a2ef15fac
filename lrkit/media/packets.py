"""The packets of a recording's picture and sound, on one clock that does not jump."""

from collections.abc import Iterator

import av
from av.container import InputContainer

from lrkit.media.container import picture_stream, sound_stream

JUMPING_CLOCK = 0x200
"""FFmpeg's flag AVFMT_TS_DISCONT, which marks the formats made for broadcasting."""
MAX_STEP_BACK = 0.5
MAX_BROADCAST_GAP, MAX_FILE_GAP = 10, 3600
"""In seconds. A shorter gap is time that passed; a longer one is a clock that was reset."""


def read_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Where recordings were joined or a clock wrapped, both streams are moved by the same time."""
    streams = [s for s in (picture_stream(container), sound_stream(container)) if s is not None]
    broadcast = container.format.flags & JUMPING_CLOCK
    max_gap = MAX_BROADCAST_GAP if broadcast else MAX_FILE_GAP
    shifts, newest_shift = {stream.index: 0.0 for stream in streams}, 0.0
    ticks = {stream.index: float(stream.time_base or 1) for stream in streams}
    starts, ends = dict[int, float](), dict[int, float]()
    for packet in container.demux(*streams):
        if (stamp := packet.pts if packet.dts is None else packet.dts) is not None:
            tick = ticks[index := packet.stream_index]
            time = stamp * tick
            if index in starts:
                low, high = starts[index] - MAX_STEP_BACK, ends[index] + max_gap
                if not low < time + shifts[index] < high:
                    if not low < time + newest_shift < high:
                        newest_shift = max(ends.values()) - time
                    shifts[index] = newest_shift
            starts[index] = time + shifts[index]
            ends[index] = starts[index] + (packet.duration or 0) * tick
            if shifts[index]:
                shift = round(shifts[index] / tick)
                packet.pts = None if packet.pts is None else packet.pts + shift
                packet.dts = None if packet.dts is None else packet.dts + shift
        yield packet


def decode(packet: av.Packet) -> list | None:
    """Its frames, or None if it is too damaged to give any. Players go on after such a packet."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return None
