"""Choosing search weights and calibrating confidences on dev data, to be stored with the model."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, progress, stage_log
from lrkit.decoding.confidence import Calibration, Example, calibration_error
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.searcher import Searcher, load_grammar, load_scorers
from lrkit.decoding.setups import STORED, Choice, Language, StoredSetups, Tuned
from lrkit.decoding.word_times import time_words
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import CONFIG, ModelDir
from lrkit.features.modality import Clip
from lrkit.features.store import FeatureSet
from lrkit.lm.corpus import read_sentences
from lrkit.scoring.align import align
from lrkit.scoring.score import Counts, score
from lrkit.search.hypothesis import Result
from lrkit.search.settings import SearchSettings
from lrkit.text.grammar import Grammar
from lrkit.text.normalize import spaced

LM_WEIGHTS = (0.0, 0.15, 0.3, 0.6, 1.0)
CANDIDATES = {
    "lm": ("lm_weight", LM_WEIGHTS),
    "second_lm": ("second_lm_weight", LM_WEIGHTS),
    "attention": ("ctc_weight", (0.1, 0.3, 0.5, 0.7, 0.9)),
    "word_states": ("state_weight", (0.05, 0.15, 0.3, 0.6)),
    "length": ("length_bonus", (-1.0, 0.0, 0.5, 1.0, 2.0)),
}
"""For each scorer that a search has, the setting to tune and the values to try."""
MIN_GAIN = 2
"""A weight moves only to remove this many errors. One error on a small dev set is luck."""
CALIBRATION_CLIPS = 200
"""Enough for three weights. Each is searched three times."""

Lists = Mapping[str, list[Result]]


def tune(
    model_dir: Path,
    lms: Sequence[Choice] = (),
    grammar: Choice = None,
    *,
    second_lm: Choice = None,
    data: Path | None = None,
    device: str = "auto",
    changes: Sequence[str] = (),
    make_default: bool = True,
    inherit: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Tune for each LM with the grammar or, given neither, for the model's stored pair.

    The stored grammar stays the default until another, or "none", is given.
    The default set-up of the model in `inherit` is tried too, and stays unless clearly beaten.
    """
    model = TrainedRecognizer(model_dir, device)
    config = load_config(model_dir / CONFIG, changes=changes)
    if config.replace(search=model.config.search, tta=model.tta) != model.config:
        raise UsageError(
            "--set can change only `search` and `tta` settings once a model is trained"
        )
    with locked(model_dir), stage_log(model_dir / "log" / "tune.log"):
        features, stored = model.held_out_data(data, "dev"), StoredSetups(model.files)
        features.require_transcripts()
        if config.tta != model.tta:
            model.tta = config.tta
            model.files.write_config(model.config.replace(tta=config.tta))
        tuned_on = fingerprint(features.fingerprint, config.search.plain(), config.tta.plain())
        encodings = cache(lambda: dict(model.encode_all(features, "encoding")))
        languages, results = [stored.language(lm, grammar, second_lm) for lm in lms or [None]], {}
        inherited = _inherited_setup(model, inherit, config.search) if inherit else {}
        tried = languages
        if make_default and grammar is None and (kept := stored.default.grammar):
            languages = [replace(language, grammar=kept) for language in languages]
        languages = [*inherited, *languages]
        for language in (*languages, *tried):
            if language.key in results:
                continue
            tuned = stored.index.tuned.get(language.key)
            if not tuned or tuned.tuned_on != tuned_on:
                searcher = Searcher(model, language)
                start = language.adapt(inherited.get(language, config.search))
                searcher.check(start)
                tuner = _Tuner(searcher, encodings(), features.references(config.text))
                best, counts = tuner.improve(start)
                tuned = Tuned(search=best, dev_error=counts.error_rate, tuned_on=tuned_on)
            results[language.key] = tuned
            log.info("%s: %.2f%% errors on %s with %s",
                     language, tuned.dev_error, features.directory, tuned.search)  # fmt: skip
        winner = min(languages, key=lambda language: results[language.key].dev_error)
        for language in inherited:
            old, new = (results[one.key].dev_error for one in (language, winner))
            if not _clearly_fewer(old, new, features.references(config.text)):
                winner = language
        stored.store(results, winner if make_default else None, overwrite)
        if make_default:
            log.info("%s now decodes with %s", model_dir, winner)
            settings = results[winner.key].search
            inputs = fingerprint(tuned_on, winner.key, settings.plain())
            if not ((known := Calibration.of(model.files)) and known.tuned_on == inputs):
                searcher = Searcher(model, stored.default)  # storing may have renamed its files
                _calibrate(model, searcher, settings, features, encodings(), inputs)


def _calibrate(
    model: TrainedRecognizer,
    searcher: Searcher,
    settings: SearchSettings,
    features: FeatureSet,
    encodings: Mapping[str, Encoding],
    tuned_on: str,
) -> None:
    references = features.references(model.config.text)
    sample = sorted(features.kept, key=lambda u: fingerprint(u.id))[:CALIBRATION_CLIPS]

    def examples(encoded: Iterable[tuple[str, Encoding]]) -> Iterator[Example]:
        for name, encoding, results in searcher.search_all(encoded, settings, 1):
            advance(1)
            if results and (words := time_words(model, encoding, results[0].tokens)):
                (steps,) = align([(spaced(references[name]).split(), [w.word for w in words])])
                right = [step == "C" for step in steps if step != "D"]
                yield Example(words, len(results[0].tokens), right)

    with progress("calibrating", 3 * len(sample)) as advance:
        dev = list(examples((u.id, encodings[u.id]) for u in sample))
        clips = ((u.id, clip) for u in sample for clip in _changed(features.clip(u)))
        changed = list(examples((name, model.encode(clip)) for name, clip in clips))
    if not dev:
        log.warning("%s reads no word of %s, so its confidences cannot be calibrated",
                    model.files.path, features.directory)  # fmt: skip
        return
    calibration = Calibration.fit(dev, changed, tuned_on)
    calibration.store(model.files)
    posteriors = np.array([word.confidence for example in dev for word in example.words])
    before = calibration_error(posteriors, np.concatenate([example.right for example in dev]))
    log.info("calibration error (ECE) of %d words of %s: %.1f%%, and %.1f%% without calibration",
             len(posteriors), features.directory, calibration.dev_error, before)  # fmt: skip


def _changed(clip: Clip) -> Iterator[Clip]:
    """Backwards, which is speech that no model knows; and at half the frame rate, which is hard."""
    times = np.arange(len(next(iter(clip.values()))))
    for order in times[::-1], times - times % 2:
        yield {modality: frames[order] for modality, frames in clip.items()}


def _clearly_fewer(old_rate: float, new_rate: float, references: Mapping[str, str]) -> bool:
    """By more than the spread of a count of errors, which is about its square root."""
    words = score(references, references).total.words
    old, new = (round(rate * words / 100) for rate in (old_rate, new_rate))
    return old - new >= max(MIN_GAIN, math.sqrt(old))


class _Tuner:
    """Tries weights by ranking n-best lists again, and checks the winner with a real search."""

    def __init__(
        self, searcher: Searcher, encodings: Mapping[str, Encoding], references: Mapping[str, str]
    ):
        self._searcher, self._encodings, self._references = searcher, encodings, references

    def improve(self, best: SearchSettings) -> tuple[SearchSettings, Counts]:
        lists = self._search(best)
        while (proposal := self._best_for_lists(lists, best)) != best:
            searched = self._search(proposal)
            if self._count(searched).errors > self._count(lists).errors - MIN_GAIN:
                break
            best, lists = proposal, searched
        return best, self._count(lists)

    def _search(self, settings: SearchSettings) -> Lists:
        lists = {}
        with progress("searching", len(self._encodings)) as advance:
            for name, _, results in self._searcher.search_all(self._encodings.items(), settings):
                lists[name] = results
                advance(1)
        return lists

    def _count(self, lists: Lists) -> Counts:
        texts = {name: self._searcher.text(results) for name, results in lists.items()}
        return score(self._references, texts).total

    def _best_for_lists(self, lists: Lists, searched: SearchSettings) -> SearchSettings:
        """Try each weight's candidates in turn, with the others at their best so far."""
        old = self._searcher.weights(searched)

        def errors(trial: SearchSettings) -> int:
            new = self._searcher.weights(trial)

            def rescored(result: Result) -> float:
                shares = (item for item in result.shares.items() if item[0] != "length")
                total = sum(share * new[name] / old[name] for name, share in shares)
                length = len(result.tokens)
                return trial.normalise(total + trial.length_bonus * length, length)

            ranked = {name: heapq.nlargest(1, lists[name], rescored) for name in lists}
            return self._count(ranked).errors

        best = searched
        for name, values in (CANDIDATES[scorer] for scorer in CANDIDATES if scorer in old):
            nearest_first = sorted(values, key=lambda value: abs(value - getattr(searched, name)))
            winner = min((best.replace(**{name: value}) for value in nearest_first), key=errors)
            if errors(winner) <= errors(best) - MIN_GAIN:
                best = winner
        return best


def _inherited_setup(
    model: TrainedRecognizer, source: Path, search: SearchSettings
) -> dict[Language, SearchSettings]:
    """The default LMs and grammar of `source` that still fit, with the settings to tune from.

    Those are its tuned ones, unless `search` has been changed. Empty if nothing of it fits.
    """
    start = ModelDir(source)
    default, tuned = StoredSetups(start).choose(None, None)
    kept = {}
    for part in STORED:
        path = getattr(default, part)
        if path and (cause := _misfit(model, Language(**{part: path}))):
            log.info("not keeping the %s of %s: %s", part.replace("_", " "), source, cause)
        else:
            kept[part] = path
    language = Language(**kept)
    if default and not language:
        return {}
    return {language: tuned if search == start.config.search else search}


def _misfit(model: TrainedRecognizer, language: Language) -> str | None:
    try:
        load_scorers(model, language)
    except LrkitError as error:
        return str(error)
    if language.grammar:  # a small dev set may lack the sentences that it would rule out
        rule = model.config.text
        grammar = load_grammar(model, language.grammar)
        for sentence in dict.fromkeys(read_sentences(model.files.data_dir("train"), rule)):
            if not _allows(grammar, sentence):
                return f"it does not allow the training sentence '{sentence}'"
    return None


def _allows(grammar: Grammar, sentence: str) -> bool:
    position = grammar.start
    for word in sentence.split():
        position = grammar.choices(position).get(word, frozenset())
    return grammar.can_end(position)
