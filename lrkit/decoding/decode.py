"""Stage 6: transcripts, or a word classifier's guesses, for a data directory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.jobs import Jobs
from lrkit.core.log import log, progress
from lrkit.core.slurm import Cluster
from lrkit.data.directory import Utterance
from lrkit.decoding.confidence import Calibration, calibrated
from lrkit.decoding.directory import N_BEST, WORD_TIMES, Decoding, Shard, Tables, jobs_on
from lrkit.decoding.recognizer import AS_RECORDED, Conditions, TrainedRecognizer, held_out_data
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Choice, Language, StoredSetups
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

UNFIT = "unfit"


def decode(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    lm: Choice = None,
    grammar: Choice = None,
    second_lm: Choice = None,
    lexicon: Choice = None,
    hot_words: Sequence[str] = (),
    n_best: int = 0,
    device: str = "auto",
    changes: Mapping[str, object] = {},
    conditions: Conditions = AS_RECORDED,
    tta: int | None = None,
    jobs: Jobs = None,
    overwrite: bool = False,
) -> Path:
    """Write the hypotheses with their word times and the references. Returns their directory."""
    model = TrainedRecognizer(model_dir, device, tta, here=not isinstance(jobs, Cluster))
    features = model.held_out_data(data, "test", conditions)
    if changes.get("method") == "greedy":
        lm = lm or "none"
    language, settings = StoredSetups(model.files).choose(
        lm, grammar, second_lm, lexicon, hot_words
    )
    settings = settings.replace(**changes)
    _refuse_idle_options(changes, settings, language, n_best)

    job = partial(_decode_shards, model, features, language, settings, conditions, n_best)
    with Decoding.open(model.files, features, out, conditions.suffix, overwrite) as decoding:
        log.info("decoding %s with %s, %s", features.directory, language, settings)
        how = settings.plain() | conditions.plain() | {"tta": model.tta.plain(), "nbest": n_best}
        used = {name: getattr(language, name) for name in ("lm", "second_lm", "grammar", "lexicon")}
        outputs = [HYPOTHESES, WORD_TIMES, *[N_BEST] * bool(n_best)]
        how |= {"hot_words": language.hot_words}
        if calibration := Calibration.of(model.files):
            how |= {"calibration": calibration.weights}
        found = decoding.update(job, jobs_on(device, jobs), how, outputs, language.key, used)
        if unfit := found.get(UNFIT):
            log.warning("the grammar and lexicon allow nothing that fits %s", some(unfit))
    return decoding.path


def _decode_shards(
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


def _refuse_idle_options(
    changes: Mapping[str, object], settings: SearchSettings, language: Language, n_best: int
) -> None:
    if n_best > (most := 1 if settings.method == "greedy" else settings.beam):
        raise UsageError(f"--nbest {n_best}: this search keeps {most}; give a wider --beam")
    for name, needs, has in (
        ("token_beam", "--search ctc", settings.method == "ctc"),
        ("threshold", "--search ctc", settings.method == "ctc"),
        ("as_espnet", "--search joint", settings.method == "joint"),
        ("second_lm_weight", "--second-lm", language.second_lm),
        ("hot_word_bonus", "--hot-word", language.hot_words),
    ):
        if changes.get(name) and not has:
            raise UsageError(f"--{name.replace('_', '-')} changes nothing without {needs}")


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
