"""The evidence that a mouth makes an audio, at each offset between the two."""

from collections.abc import Sequence

import numpy as np
import torch

from lrkit.features.augment import pad_clips
from lrkit.features.opening import opening, swelling
from lrkit.sync.network import SyncNetwork

MAX_OFFSET = 30
OFFSETS = np.arange(-MAX_OFFSET, MAX_OFFSET + 1)
"""By how many frames the audio may be late."""
STRAY_SHARE = 0.05
"""Of the frames of a speaking face, those that are expected to fit no better than any."""
UNTRAINED_WEIGHT = 2


@torch.inference_mode()
def evidence(
    networks: Sequence[SyncNetwork], crops: np.ndarray, audio: np.ndarray, paired: np.ndarray
) -> np.ndarray:
    """Roughly in nats, for each frame of `audio` and each of `OFFSETS`.

    `paired` has the crop that they stand for, or -1 for none. With no networks, the opening of the
    mouth is all there is to go by.
    """
    shown = paired >= 0
    together = swelling(audio)[:, None] * opening(crops)[paired]
    if not networks:
        return UNTRAINED_WEIGHT * together * shown
    device = next(networks[0].parameters()).device
    video, waves = (pad_clips([torch.tensor(a)])[0].to(device) for a in (crops, audio))
    seen, heard = (torch.ones(t.shape[:2], dtype=torch.bool, device=device) for t in (video, waves))
    logits = torch.stack([n.listen(waves, heard)[0] @ n.watch(video, seen)[0].T for n in networks])
    odds = np.exp(np.take_along_axis(logits.mean(0).cpu().numpy(), paired, 1)) * shown
    # Against the same face at other times, so that the fit of a voice to a face does not count.
    odds /= odds.sum(1, keepdims=True) / np.maximum(shown.sum(1, keepdims=True), 1) + 1e-30
    return (np.log(STRAY_SHARE + (1 - STRAY_SHARE) * odds) + together) * shown
