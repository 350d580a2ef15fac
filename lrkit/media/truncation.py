"""Noticing that a file is shorter than its header says, as after a download that broke off."""

import re
import struct
from pathlib import Path

MATROSKA, SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
FLV_SIZE = b"\x00\x08filesize\x00"
MXF_HEADER = bytes.fromhex("060e2b34020501010d0102010102")
HEAD_BYTES = 4096
UNKNOWN_RIFF_SIZE = 0x7FFF0000
"""Programs that write to a pipe put this or more, or 0."""
TAIL_BYTES = 70_000
"""More than any packet of an MPEG stream."""
TRANSPORT_PACKETS = (188, 188), (192, 188), (204, 204)
"""Their sizes, and how far from its end each has its sync byte."""


def shortfall(path: Path, indexed: int = 0) -> str | None:
    """The complaint, if any. `indexed` is how far the file's index says that its data goes."""
    with path.open("rb") as file:
        promised = max(indexed, _declared_size(file.read(HEAD_BYTES).ljust(2 * HEAD_BYTES, b"\0")))
    if (size := path.stat().st_size) >= promised:
        return None
    return f"the file is cut off: it has {size:,} bytes, and its header promises {promised:,}"


def ends_in_mid_packet(path: Path, container: str) -> bool:
    """For MPEG streams, which promise no size. Recorders that are stopped leave such ends too."""
    if container not in ("mpeg", "mpegts"):
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        tail = file.read()
    if container == "mpegts":
        return all(tail[-sync::-size][:3].strip(b"G") for size, sync in TRANSPORT_PACKETS)
    packets = list(re.finditer(rb"\0\0\x01[\xbb-\xef](..)", tail, re.DOTALL))
    return any(last.end() + int.from_bytes(last[1], "big") > len(tail) for last in packets[-1:])


def _declared_size(head: bytes) -> int:
    """0 if it is not declared."""
    if head.startswith(b"RIFF"):  # AVI and WAV
        size = int.from_bytes(head[4:8], "little")
        return size if size < UNKNOWN_RIFF_SIZE else 0
    if head[4:8] == b"ftyp":  # MP4, whose index is lost with its end unless it comes first
        end = 0
        while end < HEAD_BYTES and (size := int.from_bytes(head[end : end + 4], "big")):
            if head[end + 4 : end + 8] not in (b"ftyp", b"free", b"wide", b"mdat"):
                break
            end += size if size > 1 else max(16, int.from_bytes(head[end + 8 : end + 16], "big"))
        return end
    if head.startswith(MATROSKA) and (at := head.find(SEGMENT) + 4) > 4:
        width = 9 - head[at].bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(head[at : at + width], "big") & unknown
        return size if size != unknown else 0
    if head.startswith(b"FLV") and (at := head.find(FLV_SIZE)) > 0:
        (number,) = struct.unpack_from(">d", head, at + len(FLV_SIZE))
        return int(number) if 0 < number < 2**53 else 0
    if (at := head.find(ASF_PROPERTIES)) > 0:
        broadcast = head[at + 88] & 1
        return 0 if broadcast else int.from_bytes(head[at + 40 : at + 48], "little")
    if head.startswith(MXF_HEADER):  # where its footer begins
        at = 17 + (head[16] - 128 if head[16] >= 128 else 0) + 24
        return int.from_bytes(head[at : at + 8], "big")
    return 0
