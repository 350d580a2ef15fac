"""A drawn talker: mouth shapes and audio that follow a sequence of phones. All is synthetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME
from lrkit.media.video import FRAME_RATE

FRAME_SIZE = (96, 80)
MOUTH_CENTRE = (48, 40)
EYE_DISTANCE = 48
SUBPIXEL_BITS = 4


class Phone(NamedTuple):
    """How a phone looks and sounds. Shapes and levels run from 0 to 1, formants are in hertz."""

    opening: float
    width: float
    teeth: float
    tongue: float
    formant_1: float
    formant_2: float
    voice: float
    noise: float


REST = Phone(0.05, 0.55, 0, 0, 500, 1500, 0, 0)
VOWELS = {
    "a": Phone(1.0, 0.65, 0.2, 0.2, 750, 1200, 1, 0),
    "e": Phone(0.6, 0.85, 0.3, 0.5, 500, 1900, 1, 0),
    "i": Phone(0.3, 1.0, 0.8, 0, 300, 2300, 1, 0),
    "o": Phone(0.75, 0.25, 0, 0, 500, 900, 1, 0),
    "u": Phone(0.3, 0.0, 0, 0, 320, 750, 1, 0),
}
CONSONANTS = {
    "m": Phone(0.0, 0.75, 0, 0, 250, 1000, 0.4, 0),
    "f": Phone(0.15, 0.6, 1, 0, 400, 1400, 0, 0.1),
    "l": Phone(0.6, 0.55, 0, 1, 350, 1300, 0.6, 0),
    "s": Phone(0.35, 0.75, 1, 0, 400, 1700, 0, 0.4),
    "j": Phone(0.5, 0.2, 1, 0, 300, 2100, 0.4, 0.25),
    "k": Phone(0.45, 0.6, 0, 0, 300, 1900, 0.1, 0.2),
}
PHONES = VOWELS | CONSONANTS


def articulate(phones: Sequence[Phone], seconds: Sequence[float]) -> np.ndarray:
    """(frames, len(Phone)): each phone is held for its time and blends into its neighbours."""
    ends, fine = np.cumsum(seconds), 4
    frames = int(ends[-1] * FRAME_RATE)
    held = np.array(phones)[np.searchsorted(ends, np.arange(frames * fine) / FRAME_RATE / fine)]
    return cv2.GaussianBlur(held, (1, 13), 0, sigmaY=2)[fine // 2 :: fine]


@dataclass(frozen=True)
class Talker:
    skin: np.ndarray
    lips: np.ndarray
    size: float
    lip_thickness: float
    pitch: float
    pace: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        skin = np.array([235, 190, 160]) * rng.uniform(0.55, 1) + rng.uniform(-10, 10, 3)
        return cls(
            skin=skin,
            lips=skin * [0.85, 0.5, 0.6] * rng.uniform(0.85, 1.05),
            size=rng.uniform(0.9, 1.1),
            lip_thickness=rng.uniform(3.5, 5.5),
            pitch=rng.uniform(95, 230),
            pace=rng.uniform(0.9, 1.1),
        )

    def draw(self, movement: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(frames, height, width, 3) RGB of the lower face, which sways a little."""
        width, height = FRAME_SIZE
        light = rng.uniform(0.85, 1.05)
        frames = np.empty((len(movement), height, width, 3), np.uint8)
        shading = np.linspace(1, rng.uniform(0.8, 1), width)[:, None]
        frames[:] = (self.skin * light * shading).astype(np.uint8)
        turns = np.arange(len(movement))[:, None] * rng.uniform(0.05, 0.2, 2) + rng.uniform(0, 7, 2)
        centres = MOUTH_CENTRE + rng.uniform(-1.5, 1.5, 2) + np.sin(turns)
        for frame, (x, y), shape in zip(frames, centres.tolist(), movement.tolist(), strict=True):
            self._draw_face(frame, x, y, Phone(*shape), light)
        return frames

    def _draw_face(self, frame: np.ndarray, x: float, y: float, shape: Phone, light: float) -> None:
        def oval(dx: float, dy: float, across: float, down: float, colour: np.ndarray) -> None:
            left, top, *axes = (round(v * 2**SUBPIXEL_BITS) for v in (x + dx, y + dy, across, down))
            paint = (colour * light).tolist()
            cv2.ellipse(frame, (left, top), axes, 0, 0, 360, paint, -1, cv2.LINE_AA, SUBPIXEL_BITS)

        across, down = self.size * (7 + 12 * shape.width), self.size * 10 * shape.opening
        jaw = down / 3
        for side in (-6, 6):
            oval(side, -24, 3, 1.5, self.skin * 0.45)
        oval(0, jaw, across + self.lip_thickness, down + self.lip_thickness, self.lips)
        oval(0, jaw, across, down, np.array([35, 12, 15]))
        for amount, side, colour in (
            (0.7 * shape.tongue, 1, [215, 110, 120]),
            (0.8 * shape.teeth, -1, [240, 238, 225]),
        ):
            if amount > 0.05:
                centre = jaw + side * down * (1 - amount)
                oval(0, centre, across * 0.85 * amount**0.5, down * amount, np.array(colour))

    def speak(self, movement: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """int16 audio: harmonics of the talker's pitch under two formants, and hiss."""
        positions = np.arange(len(movement) * SAMPLES_PER_FRAME) / SAMPLES_PER_FRAME - 0.5
        frames = np.arange(len(movement))
        *_, formant_1, formant_2, voice, noise = movement.T
        phase = (2 * np.pi / FRAME_RATE * positions).astype(np.float32)
        audio = np.interp(positions, frames, noise + 0.005) * rng.standard_normal(len(positions))
        for frequency in np.arange(self.pitch, SAMPLE_RATE / 6, self.pitch).tolist():
            gain = sum(1 / (1 + ((frequency - f) / 100) ** 2) for f in (formant_1, formant_2))
            audio += np.interp(positions, frames, voice * gain) * np.sin(frequency * phase)
        return (audio * 4000).clip(-32767, 32767).astype(np.int16)


ENGLISH_VOWELS = {
    "AA": Phone(1.0, 0.55, 0.1, 0.1, 750, 1100, 1, 0),
    "AE": Phone(0.9, 0.85, 0.3, 0.4, 700, 1700, 1, 0),
    "AH": Phone(0.6, 0.6, 0.2, 0.2, 620, 1250, 1, 0),
    "AO": Phone(0.8, 0.25, 0, 0, 570, 850, 1, 0),
    "EH": Phone(0.65, 0.85, 0.3, 0.4, 550, 1800, 1, 0),
    "ER": Phone(0.4, 0.35, 0.3, 0.2, 490, 1350, 1, 0),
    "IH": Phone(0.45, 0.85, 0.5, 0.2, 400, 2000, 1, 0),
    "IY": Phone(0.3, 1.0, 0.7, 0, 280, 2300, 1, 0),
    "UH": Phone(0.45, 0.2, 0, 0, 440, 1020, 1, 0),
    "UW": Phone(0.3, 0.0, 0, 0, 310, 870, 1, 0),
}
DIPHTHONGS = {
    "AW": ("AA", "UH"),
    "AY": ("AA", "IH"),
    "EY": ("EH", "IY"),
    "OW": ("AO", "UW"),
    "OY": ("AO", "IH"),
}
PLACES = {
    "P B M": (0.0, 0.7, 0, 0, 900),
    "F V": (0.15, 0.6, 1, 0, 1100),
    "TH DH": (0.35, 0.6, 0.6, 1, 1400),
    "T D N": (0.35, 0.65, 0.6, 0.5, 1700),
    "L": (0.6, 0.55, 0, 1, 1200),
    "S Z": (0.3, 0.8, 1, 0, 1800),
    "SH ZH CH JH": (0.5, 0.2, 1, 0, 2100),
    "R": (0.3, 0.25, 0.4, 0, 1150),
    "W": (0.15, 0.0, 0, 0, 700),
    "Y": (0.3, 0.9, 0.6, 0.1, 2200),
    "K G NG HH": (0.5, 0.6, 0, 0, 1900),
}
"""The mouth's shape and the second formant of the consonants that are made in each place."""
VOICELESS = {"P", "F", "TH", "T", "S", "SH", "CH", "K", "HH"}
SONORANTS = {"M", "N", "NG", "L", "R", "W", "Y"}
ENGLISH_CONSONANTS = {
    name: Phone._make(
        [*shape, 300, formant, 0.5 * (name not in VOICELESS), 0.25 * (name not in SONORANTS)]
    )
    for names, (*shape, formant) in PLACES.items()
    for name in names.split()
}
CONSONANT_SECONDS, UNSTRESSED_SECONDS, STRESSED_SECONDS = 0.07, 0.07, 0.11


def say(phoneme: str) -> list[tuple[Phone, float]]:
    """The shapes that one of CMUdict's phonemes passes through, with their seconds."""
    name = phoneme.upper().rstrip("012")
    if name in DIPHTHONGS:
        return [(ENGLISH_VOWELS[part], UNSTRESSED_SECONDS) for part in DIPHTHONGS[name]]
    if name in ENGLISH_VOWELS:
        return [
            (ENGLISH_VOWELS[name], UNSTRESSED_SECONDS if phoneme[-1] == "0" else STRESSED_SECONDS)
        ]
    return [(ENGLISH_CONSONANTS[name], CONSONANT_SECONDS)] if name in ENGLISH_CONSONANTS else []
