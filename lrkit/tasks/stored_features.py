"""A frozen front end's features for the training clips, kept on disk while a phase needs them."""

from collections.abc import Sequence
from pathlib import Path

import torch

from lrkit.core.log import log, progress
from lrkit.data.directory import Utterance
from lrkit.features.augment import pad_clips
from lrkit.features.shards import Record, new_shard, read_records
from lrkit.features.store import FeatureSet
from lrkit.kws.network import KeywordSpotter
from lrkit.models.padding import length_mask
from lrkit.models.recognizer import Recognizer
from lrkit.training import distributed

MAX_FRAMES = 1000
"""Longer clips go through the front end in pieces."""
OVERLAP = 8
"""Frames of context on either side of a piece."""


@torch.no_grad()
def store_features(
    network: Recognizer | KeywordSpotter, features: FeatureSet, directory: Path
) -> dict[str, Record]:
    """Those that `directory` already has are taken as they are."""
    stored = distributed.by_leader(lambda: {key for key, _ in read_records(directory)})
    if missing := [u for u in features.having("video") if u.id not in stored]:
        log.info("storing the front end's features")
        _store(network, features, distributed.share(missing), directory)
        distributed.gather(None)
    return dict(read_records(directory))


def _store(
    network: Recognizer | KeywordSpotter,
    features: FeatureSet,
    utterances: Sequence[Utterance],
    directory: Path,
) -> None:
    frontend, device = network.frontend.eval(), next(network.parameters()).device
    with new_shard(directory) as add, progress("storing", len(utterances)) as advance:
        for utterance in utterances:
            frames, pieces = torch.from_numpy(features.video(utterance)), []
            for start in range(0, len(frames), MAX_FRAMES):
                lead = min(start, OVERLAP)
                video, length = pad_clips([frames[start - lead : start + MAX_FRAMES + OVERLAP]])
                vectors = frontend(video.to(device), length_mask(length, video.shape[1]).to(device))
                pieces.append(vectors[0, lead : lead + MAX_FRAMES])
            add(utterance.id, {}, [torch.cat(pieces).half().cpu().numpy()])
            advance(1)
