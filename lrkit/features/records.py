"""One utterance's record in the store: what it was made from, and its crops and audio.

In the compact form, crops are H.264 and audio is 8-bit mu-law.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import av
import numpy as np

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError
from lrkit.core.fingerprint import digest_in, file_status, file_version, size_and_time
from lrkit.data.directory import Utterance
from lrkit.data.tables import is_inside_ark, split_entry
from lrkit.features.shards import ALL, Record, read_records, update_notes
from lrkit.media.audio import read_audio
from lrkit.media.video import Video

Form = Literal["lossless", "compact"]
KEY_FRAME_EVERY = 25
QUANTISERS = (14, 17, 20, 24, 28, 33, 39, 45, 51)
"""The first that keeps a clip within its bytes is used. 14 is off by about one grey level."""
BYTES_PER_FRAME = 900
"""For 96x96 grey or less. With the audio's 640, an hour is at most 139 MB."""
ENDS = np.dtype("<u4")

MU = 255
_STEPS = np.arange(-127, 128) / 127
LEVELS = (np.sign(_STEPS) * np.expm1(np.abs(_STEPS) * np.log1p(MU)) / MU * 32767).round()


def _entries(utterance: Utterance) -> list[str | None]:
    return [utterance.video, utterance.audio, *([utterance.track] if utterance.track else [])]


def _parts(utterance: Utterance, entry: str) -> tuple[str, str]:
    """The file of one of its entries, and any place in that."""
    inside = entry in (utterance.matrix, utterance.track) or is_inside_ark(entry)
    return split_entry(entry) if inside else (entry, "")


def _span(utterance: Utterance) -> list | None:
    return list(utterance.segment[1:]) if utterance.segment else None


def source_of(utterance: Utterance) -> dict:
    """What a record that is made now is made from."""
    entries = _entries(utterance)
    versions = [entry and file_version(_parts(utterance, entry)[0]) for entry in entries]
    return {"files": entries, "span": _span(utterance), "versions": versions}


def _renewed(source: dict, utterance: Utterance) -> dict | None:
    """A record's source as it is now, or None if the utterance has other content."""
    entries, versions = _entries(utterance), list[str | None]()
    if source["span"] != _span(utterance) or len(entries) != len(source["files"]):
        return None
    for entry, before, then in zip(entries, source["files"], source["versions"], strict=True):
        if versions and (entry, before) == (entries[0], source["files"][0]):
            versions.append(versions[0])  # the audio is the video's
            continue
        file, place = _parts(utterance, entry) if entry else ("", "")
        if then and not digest_in(then):
            now, same = then, entry == before and size_and_time(file_status(file) or then) == then
        elif entry == before:
            # Features outlive their videos, so a file that is gone does not make them stale.
            # Nor does audio inside an ark file, which 0.4.0 did not read.
            now = file_version(file, then) or then
            same = digest_in(now) == digest_in(then) if then and now else not now or bool(place)
        else:
            now = file_version(file)
            same = bool(then and now and digest_in(then) == digest_in(now))
            same &= not place or place == split_entry(before or "")[1]
        if not same:
            return None
        versions.append(then and now)
    return source | {"files": entries, "versions": versions}


@in_bulk()
def renew_sources(feats: Path, utterances: Sequence[Utterance]) -> None:
    """Note which files were touched, moved or copied, so that later commands need not read them."""
    wanted, migrated = {u.id: u for u in utterances}, dict[tuple[str, str], str]()

    def renew(key: str, record: Record) -> bool:
        before = record.notes["source"]
        if utterance := wanted.get(key):
            source = before | {"versions": list(_migrated(record, utterance, migrated))}
            record.notes["source"] = _renewed(source, utterance) or source
        return record.notes["source"] != before

    # Tracks have no audio to tell a video by, so they follow what the features found.
    for store in sorted(feats.glob("*/"), key=lambda store: store.name == "tracks"):
        update_notes(store, renew)


def _migrated(
    record: Record, utterance: Utterance, found: dict[tuple[str, str], str]
) -> Iterator[str | None]:
    """A record's versions, with digests for the files that 0.4.0 knew by their size and time."""
    source = record.notes["source"]
    for entry, then in zip(source["files"], source["versions"], strict=True):
        if then and not digest_in(then) and entry in _entries(utterance):
            file = _parts(utterance, entry)[0]
            if (file, then) not in found and (now := file_version(file)):
                same = size_and_time(now) == then
                touched = not same or Path(file).stat().st_ctime > record.notes["time"]
                if touched and now.split("-")[0] == then.split("-")[0]:
                    same = _has_same_audio(record, entry, otherwise=same)
                found[file, then] = now if same else f"{then} replaced"
            then = found.get((file, then), then)
        yield then


def _has_same_audio(record: Record, video: str, otherwise: bool) -> bool:
    """Whether the video has the record's audio, if that came from it and is not silence."""
    source = record.notes["source"]
    if source["files"][:2] != [video, video] or len(record.notes.get("digests", ())) < 2:
        return otherwise
    try:
        span = source["span"] or (0.0,)
        next((opened := Video(Path(video), *span)).frames())
        decoded = read_audio(
            Path(video), record.notes["frames"], span[0], opened.origin, whole=False
        )
        stored = read_samples(record).astype(float)
    except LrkitError:
        return False
    if not (stored.any() or decoded.any()):
        return otherwise
    # Another release of FFmpeg may round differently.
    return bool(np.linalg.norm(decoded - stored) <= 0.05 * np.linalg.norm(stored))


@in_bulk()
def current_records(directory: Path, utterances: Sequence[Utterance]) -> dict[str, Record]:
    wanted, records = {u.id: u for u in utterances}, dict[str, Record]()
    for key, record in read_records(directory):
        if (
            (utterance := wanted.get(key))
            and _renewed(record.notes.pop("source"), utterance)
            and (key not in records or records[key].notes["time"] < record.notes["time"])
        ):
            records[utterance.id] = record
    return records


def form_of(record: Record) -> Form:
    return "compact" if "compact" in record.notes else "lossless"


def read_video(record: Record, frames: slice = ALL) -> np.ndarray:
    if form_of(record) == "lossless":
        return record.array(0, frames)
    try:
        return unpack_video(record.array(0), record.notes["compact"], frames)
    except av.FFmpegError, ValueError:
        raise record.damage() from None


def read_samples(record: Record) -> np.ndarray:
    return record.array(1) if form_of(record) == "lossless" else unpack_audio(record.array(1))


def pack_audio(audio: np.ndarray) -> np.ndarray:
    return np.searchsorted((LEVELS[1:] + LEVELS[:-1]) / 2, audio).astype(np.uint8)


def unpack_audio(packed: np.ndarray) -> np.ndarray:
    return LEVELS.astype(np.int16).take(packed)


def pack_video(crops: np.ndarray) -> np.ndarray:
    """Bytes: where each frame's packet ends, and then the packets."""
    frames, _, width, _ = crops.shape
    # Colours lie one above the other, because a conversion to YUV would lose more.
    images = np.ascontiguousarray(crops.transpose(0, 3, 1, 2)).reshape(frames, -1, width)
    budget = frames * (BYTES_PER_FRAME * max(images[0].size / 96**2, 1) - ENDS.itemsize)
    for quantiser in QUANTISERS:
        packets = _encode(images, quantiser)
        if sum(map(len, packets)) <= budget:
            break
    ends = np.cumsum([len(packet) for packet in packets]).astype(ENDS)
    return np.frombuffer(b"".join([ends.tobytes(), *packets]), np.uint8)


def _encode(images: np.ndarray, quantiser: int) -> list[bytes]:
    encoder = av.CodecContext.create("libx264", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = images.shape[1:]
    encoder.pix_fmt, encoder.thread_count = "gray", 1
    encoder.options = {
        "preset": "veryfast",
        "tune": "psnr",
        # Frames in order and steady key frames let a reader start anywhere. Without CABAC it
        # reads nearly twice as fast, for 4% more bytes.
        "x264-params": f"qp={quantiser}:bframes=0:keyint={KEY_FRAME_EVERY}:scenecut=0:cabac=0",
    }
    packets = []
    for number, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, format="gray")
        frame.pts = number
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in (*packets, *encoder.encode(None))]


def unpack_video(packed: np.ndarray, shape: list[int], frames: slice) -> np.ndarray:
    """Some or all `frames` of crops that had this `shape`."""
    length, height, width, channels = shape
    start, stop, _ = frames.indices(length)
    header, key_frame = length * ENDS.itemsize, start - start % KEY_FRAME_EVERY
    ends = [header, *(packed[:header].view(ENDS) + header).tolist()]
    decoder = av.CodecContext.create("h264", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    packets = (av.Packet(packed[ends[n] : ends[n + 1]].tobytes()) for n in range(key_frame, stop))
    decoded = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
    planes = [
        np.frombuffer(memoryview(frame.planes[0]), np.uint8)
        for frame in decoded[start - key_frame :]
    ]
    images = np.stack(planes).reshape(stop - start, channels, height, -1)[..., :width]
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1))
