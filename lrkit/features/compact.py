"""The store's compact form: crops as H.264, and sound as 8-bit mu-law."""

import av
import numpy as np

KEY_FRAME_EVERY = 25
QUANTISERS = (14, 17, 20, 24, 28, 33, 39, 45, 51)
"""The first that keeps a clip within its bytes is used. 14 is off by about one grey level."""
BYTES_PER_FRAME = 900
"""For 96x96 grey or less. With the sound's 640, an hour is at most 139 MB."""
ENDS = np.dtype("<u4")

MU = 255
_STEPS = np.arange(-127, 128) / 127
LEVELS = (np.sign(_STEPS) * np.expm1(np.abs(_STEPS) * np.log1p(MU)) / MU * 32767).round()


def pack_sound(sound: np.ndarray) -> np.ndarray:
    return np.searchsorted((LEVELS[1:] + LEVELS[:-1]) / 2, sound).astype(np.uint8)


def unpack_sound(packed: np.ndarray) -> np.ndarray:
    return LEVELS.astype(np.int16).take(packed)


def pack_video(crops: np.ndarray) -> np.ndarray:
    """Bytes: where each frame's packet ends, and then the packets."""
    frames, _, width, _ = crops.shape
    # Colours lie one above the other, because a conversion to YUV would lose more.
    pictures = np.ascontiguousarray(crops.transpose(0, 3, 1, 2)).reshape(frames, -1, width)
    budget = frames * (BYTES_PER_FRAME * max(pictures[0].size / 96**2, 1) - ENDS.itemsize)
    for quantiser in QUANTISERS:
        packets = _encode(pictures, quantiser)
        if sum(map(len, packets)) <= budget:
            break
    ends = np.cumsum([len(packet) for packet in packets]).astype(ENDS)
    return np.frombuffer(b"".join([ends.tobytes(), *packets]), np.uint8)


def _encode(pictures: np.ndarray, quantiser: int) -> list[bytes]:
    encoder = av.CodecContext.create("libx264", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = pictures.shape[1:]
    encoder.pix_fmt, encoder.thread_count = "gray", 1
    encoder.options = {
        "preset": "veryfast",
        "tune": "psnr",
        # Frames in order and steady key frames let a reader start anywhere. Without CABAC it
        # reads nearly twice as fast, for 4% more bytes.
        "x264-params": f"qp={quantiser}:bframes=0:keyint={KEY_FRAME_EVERY}:scenecut=0:cabac=0",
    }
    packets = []
    for number, picture in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(picture, format="gray")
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
    pictures = np.stack(planes).reshape(stop - start, channels, height, -1)[..., :width]
    return np.ascontiguousarray(pictures.transpose(0, 2, 3, 1))
