"""Stage 6 for a word classifier: the likeliest words for each clip of a data directory."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.jobs import Jobs
from lrkit.core.log import log, progress
from lrkit.data.directory import Utterance
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.augment import pad_clips
from lrkit.features.batching import budget_batches
from lrkit.features.store import FeatureSet
from lrkit.inference.decoding_dir import Decoding
from lrkit.inference.decoding_shards import Shard, Tables, jobs_on
from lrkit.inference.held_out import held_out_data
from lrkit.media.video import FRAME_RATE
from lrkit.scoring.files import CANDIDATES, HYPOTHESES
from lrkit.scoring.score import RANKED
from lrkit.tasks.word_clips import boundary_marks
from lrkit.text.tokens import SPECIAL_TOKENS


def classify(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    device: str = "auto",
    boundaries: bool | None = None,
    jobs: Jobs = None,
    overwrite: bool = False,
) -> Path:
    """By default without word boundaries, unless the model always had them."""
    model = ModelDir(model_dir)
    chance = model.config.pretrain.boundaries
    boundaries = chance == 1 if boundaries is None else boundaries
    if chance == (0 if boundaries else 1):
        raise UsageError(
            f"{model_dir} never learned to read {'with' if boundaries else 'without'} word "
            f"boundaries, as its pretrain.boundaries is {chance:g}"
        )
    features = held_out_data(model, data, "test", "video")
    if sentences := [u.id for u in features.utterances if len((u.text or "").split()) > 1]:
        raise LrkitError(
            f"{model_dir}: this is a word classifier, and {features.directory} has sentences "
            f"({some(sentences)}); a recognizer is needed for those"
        )
    with Decoding.open(model, features, out, "_boundaries" * boundaries, overwrite) as decoding:
        log.info("classifying %s %s word boundaries",
                 features.directory, "with" if boundaries else "without")  # fmt: skip
        if boundaries and (untimed := [u.id for u in features.kept if not u.words]):
            log.warning("words.ctm has no boundaries for %s", some(untimed))
        rank = partial(_rank_shards, model, features, device, boundaries)
        decoding.update(
            rank, jobs_on(device, jobs), {"boundaries": boundaries}, [HYPOTHESES, CANDIDATES]
        )
    return decoding.path


def _rank_shards(
    model: ModelDir, features: FeatureSet, device: str, boundaries: bool, shards: Sequence[Shard]
) -> Iterator[Tables]:
    network = model.load("word_classifier").to(choose_device(device))
    for shard in shards:
        yield _rank(model, network, features, shard, boundaries)


@torch.inference_mode()
def _rank(
    model: ModelDir, network: nn.Module, features: FeatureSet, utterances: Shard, boundaries: bool
) -> Tables:
    device = next(network.parameters()).device
    words, ranked = model.tokenizer.tokens[len(SPECIAL_TOKENS) :], dict[str, list[str]]()

    def marks(utterance: Utterance) -> torch.Tensor:
        times = utterance.words[0][1:] if boundaries and utterance.words else ()
        span = [seconds * FRAME_RATE for seconds in times] or None
        return boundary_marks(span, np.arange(features.frames(utterance)))

    lengths, budget = list(map(features.frames, utterances)), model.config.pretrain.batch_frames
    with progress("classifying", len(utterances)) as advance:
        for batch in budget_batches(utterances, lengths, budget):
            clips = pad_clips([torch.from_numpy(features.video(u)) for u in batch])
            inputs = *clips, pad_sequence(list(map(marks, batch)), batch_first=True)
            logits = network(*(part.to(device) for part in inputs))[:, len(SPECIAL_TOKENS) :]
            best = logits.topk(min(RANKED, len(words))).indices.tolist()
            ranked |= {u.id: [words[n] for n in row] for u, row in zip(batch, best, strict=True)}
            advance(len(batch))
    return {
        HYPOTHESES: {name: row[0] for name, row in ranked.items()},
        CANDIDATES: {name: " ".join(row) for name, row in ranked.items()},
    }
