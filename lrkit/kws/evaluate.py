"""`lrkit kws eval`: models' trials on held-out data, kept beside each model, and their figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import atomic, locked, write_json
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import is_recorded, replacing_files
from lrkit.data.tables import write_table
from lrkit.decoding.conditions import held_out_data
from lrkit.decoding.directory import place_for
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.store import FeatureSet
from lrkit.kws.dictionary import Dictionary
from lrkit.kws.methods.base import Method
from lrkit.kws.metrics import Outcome, TradeOff, placed_right
from lrkit.kws.search import written_keywords
from lrkit.kws.trials import Trials, find_threshold, run_trials, spoken_words, true_pairs
from lrkit.scoring.files import SETTINGS, SPEAKERS, STAMP, origin

Split = Literal["dev", "test"]
COMMAND = "kws"


class Evaluation(NamedTuple):
    name: str
    directory: Path
    figures: dict[str, Any]
    trade_off: TradeOff


def evaluate(
    methods: Sequence[Method],
    data: Path | None = None,
    split: Split = "test",
    keywords: Sequence[str] = (),
    overwrite: bool = False,
) -> list[Evaluation]:
    """All on the data and the keywords of the first spotter, or else of the first model."""
    leader = next((m.files for m in methods if m.files.config.kws), methods[0].files)
    first = held_out_data(leader, data, split, leader.config.model.modality)
    dictionary = Dictionary.load(leader) if leader.config.kws else None
    spoken = spoken_words(first, leader.config.text)
    if keywords:
        keywords = sorted(written_keywords(keywords, leader.config.text))
        said = true_pairs(first, leader.config.text, keywords)
        if unsaid := [k for k, row in zip(keywords, said, strict=True) if not row.any()]:
            log.info(
                "%s is never said in %s, so it can only give false alarms", some(unsaid), first.name
            )
    else:
        keywords = dictionary.keywords(split, spoken) if dictionary else sorted(spoken)
    true = true_pairs(first, leader.config.text, keywords)
    if true.all() or not true.any():
        raise LrkitError(
            f"{first.name}: the {len(keywords)} {split} keywords must be said in some of its "
            "clips, and not in all; name others with --keywords"
        )
    lexicon = dictionary.lexicon if dictionary else {}
    phonemes = [len(lexicon.get(keyword, ())) for keyword in keywords]
    return [
        _evaluate(method, first.directory, keywords, true, phonemes, overwrite)
        for method in methods
    ]


def _evaluate(
    method: Method,
    data: Path,
    keywords: Sequence[str],
    true: np.ndarray,
    phonemes: list[int],
    overwrite: bool,
) -> Evaluation:
    files = method.files
    features = held_out_data(files, data, "test", files.config.model.modality)
    suffix = f"_{method.name}" * (method.name != "spotter")
    out = place_for(files, data, None, "kws", suffix, overwrite)
    with locked(out), stage_log(out / "eval.log"):
        trials = _kept_trials(method, features, keywords, out)
        placed = placed_right(features, files.config.text, keywords, trials.frames, true)
        outcome = Outcome(trials.scores, true, np.where(method.locates, placed, np.nan))
        views = [utterance.subset for utterance in features.utterances]
        figures = {
            "model": str(files.path), "method": method.name, "data": str(data),
            "trained_keywords": _trained_keywords(files, keywords),
            "unusable_clips": len(features.rejected),
            **outcome.figures(),
            "search": outcome.at_threshold(find_threshold(method)),
            "by_phonemes": outcome.by_group([count or None for count in phonemes], axis=0),
            "by_view": outcome.by_group(views, axis=1),
        }  # fmt: skip
        with replacing_files(out, COMMAND, overwrite, vouch=is_earlier_result) as new:
            write_json(new / SETTINGS, {"data": str(data)} | origin(out, data, files.config.text))
            write_table(new / SPEAKERS, {u.id: u.speaker for u in features.utterances})
            write_json(new / "result.json", figures)
    name = files.path.resolve().name + f" ({method.name})" * bool(suffix)
    return Evaluation(name, out, figures, TradeOff.of(trials.scores, true))


def is_earlier_result(path: Path) -> bool:
    """Whether it is of version 0.4.0, which kept no record."""
    return path.with_name(STAMP).exists() and not is_recorded(path)


def _kept_trials(
    method: Method, features: FeatureSet, keywords: Sequence[str], out: Path
) -> Trials:
    path, files = out / "trials.npz", method.files
    inputs = fingerprint(files.fingerprint, files.config.plain(), features.fingerprint, keywords)
    stamp = Stamp(out / STAMP, inputs, [path])
    if stamp.is_current():
        log.info("%s is up to date", path)
    else:
        log.info("%s: trying %d keywords on %s", files.path, len(keywords), features.name)
        scores, frames = run_trials(method, features, keywords)
        names = [utterance.id for utterance in features.utterances]
        with atomic(path) as temporary, temporary.open("wb") as file:
            np.savez(file, keywords=keywords, utterances=names, scores=scores, frames=frames)
        stamp.record()
    with np.load(path) as stored:
        return Trials(stored["scores"], stored["frames"])


def _trained_keywords(files: ModelDir, keywords: Sequence[str]) -> int | None:
    """How many of them a spotter was trained with. For a zero-shot result, none."""
    if not files.config.kws:
        return None
    parts, rule = Dictionary.load(files).parts, files.config.text
    return sum(any(parts.get(w) == "train" for w in rule.normalize(k).split()) for k in keywords)
