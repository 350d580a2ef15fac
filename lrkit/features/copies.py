"""Telling which held-out clips were trained on, even after they have been encoded anew.

A model keeps a line for each training clip: the digest of its crops, and a sketch of how they move.
Another take of a sentence by the same talker shares the large movements, but not the small ones.
Strong compression loses those too, and then the audio decides.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lrkit.core.errors import LrkitError
from lrkit.data.directory import Utterance
from lrkit.features.store import FeatureSet

DOWN, ACROSS = 8, 4
"""How many cosines describe a crop. They are so coarse that a shift of a pixel matters little."""
BAND_EDGES = np.geomspace(8, 160, 9).astype(int)
"""In the spectrum of a frame's audio, from 200 to 4,000 Hz."""
CHANNELS = DOWN * ACROSS + len(BAND_EDGES) - 1
VIDEO, AUDIO = np.s_[..., : DOWN * ACROSS], np.s_[..., DOWN * ACROSS :]
FAST, SLOW = 1.0, 4.0
"""In frames: the sketch has the changes between these two smoothings."""
WHITENING = 0.3
"""Movements that are stronger than this share of the strongest all count about alike."""
STRIDE, LEVELS = 2, 16
"""A model keeps every second frame, in four bits a value."""
WINDOW = 8
"""How many kept frames are looked up at a time."""
PROBES, LEAST_CELL, CLIPS_AT_ONCE = 4, 256, 5000
LIKENESS, SURE_FRAMES = 0.6, 75
"""The least likeness of a copy that has so many frames. Shorter clips are alike more easily."""
VIDEO_WITH_AUDIO, AUDIO_LIKENESS, WINDOW_LIKENESS = 0.35, 0.97, 0.55
"""What is enough of the two together, and of a window for its clips to be compared."""
LEAST_AUDIO = 20
"""Frames. One word can sound the same twice."""
AUDIO_LAGS = np.arange(-4, 5)
"""Another frame rate can move the video against the audio."""


def sketch(crops: np.ndarray, audio: np.ndarray | None) -> np.ndarray:
    """(time, channels): how each frame's crop changes, and its (time, samples) of audio if any."""
    frames = crops[..., crops.shape[3] // 2].astype(np.float32)
    frames -= frames.mean((1, 2), keepdims=True)
    time, height, width = frames.shape
    shapes = (_cosines(DOWN, height) @ frames @ _cosines(ACROSS, width).T).reshape(time, -1)
    both = np.zeros((time, CHANNELS), np.float32)
    both[VIDEO] = _directions(shapes / (frames.std((1, 2))[:, None] + 1))
    if audio is not None:
        power = np.abs(np.fft.rfft(audio)) ** 2
        bands = np.add.reduceat(power, BAND_EDGES, 1)[:, :-1]
        both[AUDIO] = _directions(np.log(bands + 1e-3 * bands.mean(0) + 1))
    return both


def _directions(values: np.ndarray) -> np.ndarray:
    """A unit vector for each frame's change. It is 0 where nothing changes but by rounding."""
    changes = (_smoothed(values, FAST) - _smoothed(values, SLOW)).round(2)
    left, strengths, right = np.linalg.svd(_unit(changes.T).T, full_matrices=False)
    weights = strengths / (np.hypot(strengths, WHITENING * strengths[0]) + 1e-6)
    return _unit(left * weights @ right) * changes.any(1, keepdims=True)


def _cosines(count: int, pixels: int) -> np.ndarray:
    places = np.pi * (np.arange(pixels, dtype=np.float32) + 0.5) / pixels
    return np.cos(np.arange(count, dtype=np.float32)[:, None] * places) * np.sin(places)


def _smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    size = 1, 2 * math.ceil(3 * sigma) + 1
    return cv2.GaussianBlur(values, size, 0, sigmaY=sigma, borderType=cv2.BORDER_REPLICATE)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-6)


def pack(directions: np.ndarray) -> str:
    levels = directions[::STRIDE] * LEVELS
    levels[AUDIO] /= 2
    levels = (levels + LEVELS / 2).round().clip(0, LEVELS - 1)
    return b64encode((levels[:, ::2] * LEVELS + levels[:, 1::2]).astype(np.uint8)).decode()


def _unpack(packed: str) -> np.ndarray:
    levels = np.stack(np.divmod(np.frombuffer(b64decode(packed), np.uint8), LEVELS), -1)
    values = levels.reshape(-1, CHANNELS).astype(np.float32) - LEVELS / 2
    return np.hstack([_unit(values[VIDEO]), _unit(values[AUDIO])])


def _sketches(features: FeatureSet, own: Iterable[Utterance]) -> Iterator[tuple[str, np.ndarray]]:
    for u in () if features.crop.mode in ("imported", "landmarks") else own:
        if features.has_video(u) and features.frames(u) >= STRIDE * WINDOW:
            audio = features.audio_by_frame(u) if features.has_audio(u) else None
            yield u.id, sketch(features.video(u), audio)


def describe_clips(features: FeatureSet, utterances: Sequence[Utterance]) -> list[str]:
    """The line of each, for a model to keep."""
    digests = features.clip_digests
    packed = {name: pack(directions) for name, directions in _sketches(features, utterances)}
    names = (u.id for u in utterances if u.id in digests)
    return [f"{digests[name]} {packed.get(name, '')}".rstrip() for name in names]


def find_described(features: FeatureSet, lines: Collection[str]) -> list[str]:
    """The utterances that are among the clips of these lines, as they are or as copies."""
    digests = {line.partition(" ")[0] for line in lines}
    seen = {name for name, digest in features.clip_digests.items() if digest in digests}
    if any(" " in line for line in lines):  # 0.4.0 kept the digests alone
        held = dict(_sketches(features, (u for u in features.kept if u.id not in seen)))
        seen |= find_copies(held, (line.partition(" ")[2] for line in lines))
    return sorted(seen)


def find_copies(held: Mapping[str, np.ndarray], training: Iterable[str]) -> set[str]:
    """Which of the sketches have a copy among the packed ones."""
    if not held:
        return set()
    names, index, found = list(held), _Index(list(held.values())), set()
    for some in batched(training, CLIPS_AT_ONCE, strict=False):
        try:
            clips = [_unpack(packed) for packed in some]
        except ValueError:
            raise LrkitError("the model's file training_clips is damaged") from None
        for clip, number, lag in index.candidates(clips):
            if names[number] not in found and _is_copy(clips[clip], held[names[number]], lag):
                found.add(names[number])
    return found


def _is_copy(kept: np.ndarray, whole: np.ndarray, lag: int) -> bool:
    """By the cosines between their frames, with `kept` starting `lag` frames into `whole`."""
    frames = lag + STRIDE * np.arange(len(kept))
    both = (frames >= 0) & (frames < len(whole))
    own, frames = kept[both], frames[both]
    video_match, overlap = np.vdot(own[VIDEO], whole[frames][VIDEO]) / len(own), STRIDE * len(own)
    # What only one of them shows counts against it, since sentences often begin alike.
    shared = overlap / math.sqrt(STRIDE * len(kept) * len(whole))
    if video_match * math.sqrt(shared) >= LIKENESS * max(SURE_FRAMES / overlap, 1) ** 0.3:
        return True
    if video_match < VIDEO_WITH_AUDIO or overlap <= LEAST_AUDIO or shared < 0.5:
        return False
    audio_match = (
        whole.take(frames + AUDIO_LAGS[:, None], 0, mode="clip")[AUDIO] * own[AUDIO]
    ).sum(2)
    return bool((audio_match > AUDIO_LIKENESS).mean(1).max() > 0.5)


class _Index:
    """Every window of the held-out clips, in cells round some of them: an inverted file.

    Of n windows, a training clip's is compared with a few times the root of n.
    """

    def __init__(self, sketches: Sequence[np.ndarray]):
        span, lengths = STRIDE * (WINDOW - 1) + 1, [len(directions) for directions in sketches]
        self._all = sliding_window_view(np.concatenate(sketches)[VIDEO], span, 0)[..., ::STRIDE]
        self._owners = np.repeat(np.arange(len(sketches)), lengths)
        self._frames = np.concatenate([np.arange(length) for length in lengths])
        starts = np.flatnonzero(self._owners[: 1 - span] == self._owners[span - 1 :])
        size = max(math.isqrt(len(starts)), LEAST_CELL)
        self._centres = self._windows(np.random.default_rng(0).permutation(starts)[::size])
        parts = np.array_split(starts, len(self._centres))
        homes = np.concatenate([(self._windows(p) @ self._centres.T).argmax(1) for p in parts])
        self._cells = [starts[homes == cell] for cell in range(len(self._centres))]

    def _windows(self, starts: np.ndarray) -> np.ndarray:
        return self._all[starts].transpose(0, 2, 1).reshape(-1, WINDOW * DOWN * ACROSS)

    def candidates(self, clips: Sequence[np.ndarray]) -> set[tuple[int, int, int]]:
        """Each of `clips` and held-out clip that have a window alike, with the lag between them."""
        counts = [len(clip) // WINDOW for clip in clips]
        pairs = zip(clips, counts, strict=True)
        windows = np.concatenate([clip[: count * WINDOW] for clip, count in pairs])[VIDEO]
        windows = windows.reshape(-1, WINDOW * DOWN * ACROSS)
        owners = np.repeat(np.arange(len(clips)), counts)
        frames = STRIDE * WINDOW * np.concatenate([np.arange(count) for count in counts])
        nearest = np.argsort(windows @ self._centres.T, 1)[:, -PROBES:]
        found = set[tuple[int, int, int]]()
        for cell, starts in enumerate(self._cells):
            asking = np.nonzero(nearest == cell)[0]
            likeness = windows[asking] @ self._windows(starts).T / WINDOW
            rows, columns = np.nonzero(likeness > WINDOW_LIKENESS)
            own, other = asking[rows], starts[columns]
            alike = owners[own], self._owners[other], self._frames[other] - frames[own]
            found.update(zip(*(part.tolist() for part in alike), strict=True))
        return found
