"""The packets of a recording's picture and sound, on one clock that does not jump."""

from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer
from av.format import Flags

from lrkit.media.container import picture_stream, sound_stream

MAX_STEP_BACK = 0.5
MAX_BROADCAST_GAP, MAX_FILE_GAP = 10, 3600
"""In seconds. A shorter gap is time that passed; a longer one is a clock that was reset."""


def read_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Where recordings were joined or a clock wrapped, both streams are moved by the same time."""
    streams = [s for s in (picture_stream(container), sound_stream(container)) if s is not None]
    broadcast = container.format.flags & Flags.ts_discont.value
    max_gap = MAX_BROADCAST_GAP if broadcast else MAX_FILE_GAP
    shifts, newest_shift = {stream.index: 0.0 for stream in streams}, 0.0
    starts, ends = dict[int, float](), dict[int, float]()
    for packet in container.demux(streams):
        if (stamp := packet.pts if packet.dts is None else packet.dts) is not None:
            index, tick = packet.stream.index, float(packet.time_base or Fraction(0))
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
                ticks = round(shifts[index] / tick)
                packet.pts = None if packet.pts is None else packet.pts + ticks
                packet.dts = None if packet.dts is None else packet.dts + ticks
        yield packet


def decode(packet: av.Packet) -> list | None:
    """Its frames, or None if it is too damaged to give any. Players go on after such a packet."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return None
