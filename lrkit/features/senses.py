"""What a model takes in: lips, sound or both."""

from typing import Literal

import numpy as np

Sense = Literal["video", "audio"]
Modality = Literal["video", "audio", "av"]
SENSES: dict[Modality, tuple[Sense, ...]] = {
    "video": ("video",),
    "audio": ("audio",),
    "av": ("video", "audio"),
}

Clip = dict[Sense, np.ndarray]
"""Video is (time, height, width, channels) pixels; audio is (time, samples) on int16's scale."""
