"""What a model takes in: lips, audio or both."""

from typing import Literal

import numpy as np

Modality = Literal["video", "audio"]
ModalitySetting = Literal["video", "audio", "av"]
MODALITIES: dict[ModalitySetting, tuple[Modality, ...]] = {
    "video": ("video",),
    "audio": ("audio",),
    "av": ("video", "audio"),
}

Clip = dict[Modality, np.ndarray]
"""Video is (time, height, width, channels) pixels; audio is (time, samples) on int16's scale."""
