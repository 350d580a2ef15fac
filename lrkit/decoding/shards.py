"""What a decoding job does with its shards: the part of stage 6 that runs a network."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.log import progress
from lrkit.data.directory import Utterance
from lrkit.decoding.conditions import Conditions
from lrkit.decoding.confidence import Calibration, calibrated
from lrkit.decoding.directory import N_BEST, UNFIT, WORD_TIMES, Shard, Tables
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Language
from lrkit.decoding.word_times import time_words
from lrkit.experiment.device import choose_device
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.augment import pad_clips
from lrkit.features.batching import budget_batches
from lrkit.features.store import FeatureSet
from lrkit.media.video import FRAME_RATE
from lrkit.scoring.files import CANDIDATES, HYPOTHESES
from lrkit.scoring.score import RANKED
from lrkit.search.hypothesis import Result
from lrkit.search.settings import SearchSettings
from lrkit.tasks.word_classification import boundary_marks
from lrkit.text.tokens import SPECIAL_TOKENS, Tokenizer


def decode_shards(
    model: TrainedRecognizer,
    features: FeatureSet,
    language: Language,
    settings: SearchSettings,
    conditions: Conditions,
    n_best: int,
    shards: Sequence[Shard],
) -> Iterator[Tables]:
    searcher, calibration = Searcher(model, language), Calibration.of(model.files)
    searcher.check(settings)
    for number, shard in enumerate(shards, 1):
        texts, timed, listed, unfit = {}, list[str](), list[str](), list[str]()
        label, most = f"decoding {number}/{len(shards)}", None if n_best else 1
        encodings = model.encode_all(features, label, conditions, {u.id for u in shard})
        for name, encoding, results in searcher.search_all(encodings, settings, most):
            texts[name] = searcher.text(results)
            unfit += [] if results else [name]
            tokens = results[0].tokens if results else []
            words, _ = calibrated(time_words(model, encoding, tokens), len(tokens), calibration)
            timed += [word.ctm_line(name) for word in words]
            listed += islice(_entries(name, results, model.tokenizer, settings), n_best)
        yield {HYPOTHESES: texts, WORD_TIMES: timed, N_BEST: listed, UNFIT: unfit}


def _entries(
    name: str, results: Sequence[Result], tokenizer: Tokenizer, settings: SearchSettings
) -> Iterator[str]:
    """Tokens can spell one text in several ways, of which the best is listed."""
    by_text: dict[str, Result] = {}
    for result in results:
        if by_text.setdefault(text := tokenizer.decode(result.tokens), result) is result:
            entry = {"id": name, "rank": len(by_text), "text": text, "score": result.score}
            if settings.length_power:
                entry["normalised"] = float(settings.normalise(result.score, len(result.tokens)))
            yield json.dumps(entry | {"shares": result.shares}, ensure_ascii=False)


def rank_shards(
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
            video, frames = pad_clips([torch.from_numpy(features.video(u)) for u in batch])
            marked = pad_sequence(list(map(marks, batch)), batch_first=True)
            logits = network(video.to(device), frames, marked.to(device))[:, len(SPECIAL_TOKENS) :]
            best = logits.topk(min(RANKED, len(words))).indices.tolist()
            ranked |= {u.id: [words[n] for n in row] for u, row in zip(batch, best, strict=True)}
            advance(len(batch))
    return {
        HYPOTHESES: {name: row[0] for name, row in ranked.items()},
        CANDIDATES: {name: " ".join(row) for name, row in ranked.items()},
    }
