"""Choosing search weights on dev data, and storing them with the model."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from lrkit.core.errors import UsageError
from lrkit.core.files import locked
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, progress, stage_log
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import CONFIG
from lrkit.inference.network import Encoding, TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.inference.setups import Choice, Language, StoredSetups, Tuned
from lrkit.scoring.score import Counts, score
from lrkit.search.settings import SearchSettings

CANDIDATES = {
    "lm_weight": (0.0, 0.15, 0.3, 0.6, 1.0),
    "ctc_weight": (0.1, 0.3, 0.5, 0.7, 0.9),
    "state_weight": (0.0, 0.15, 0.3, 0.6),
    "length_bonus": (-1.0, 0.0, 0.5, 1.0, 2.0),
}
MIN_GAIN = 2
"""A weight moves only to remove this many errors. One error on a small dev set is luck."""


def tune(
    model_dir: Path,
    lms: Sequence[Choice] = (),
    grammar: Choice = None,
    *,
    data: Path | None = None,
    device: str = "auto",
    changes: Sequence[str] = (),
    make_default: bool = True,
) -> None:
    """Tune for each LM with the grammar or, given neither, for the model's stored pair."""
    model = TrainedRecognizer(model_dir, device)
    config = load_config(model_dir / CONFIG, changes=changes)
    if config.replace(search=model.config.search) != model.config:
        raise UsageError("--set can change only `search` settings once a model is trained")
    with locked(model_dir), stage_log(model_dir / "log" / "tune.log"):
        features, stored = model.held_out_data(data, "dev"), StoredSetups(model.files)
        features.require_transcripts()
        tuned_on = fingerprint(features.fingerprint, config.search.plain())
        encodings = cache(lambda: dict(model.encode_all(features, "encoding")))
        chosen = [Language.of(lm, grammar) for lm in lms or [None]]
        languages, results = chosen if lms or grammar else [stored.default], {}
        for language in languages:
            tuned = stored.index.tuned.get(language.key)
            if not tuned or tuned.tuned_on != tuned_on:
                searcher, start = Searcher(model, language), language.adapt(config.search)
                searcher.check(start)
                trials = _Trials(searcher, encodings(), features.references(model.config.text))
                best = trials.descend(start, _weights_in_use(model, language, start))
                tuned = Tuned(search=best, dev_error=trials.error_rate(best), tuned_on=tuned_on)
            results[language.key] = tuned
            log.info("%s: WER %.2f%% on %s with %s",
                     language, tuned.dev_error, features.directory, tuned.search)  # fmt: skip
        winner = min(languages, key=lambda language: results[language.key].dev_error)
        stored.store(results, winner if make_default else None)
        if make_default:
            log.info("%s now decodes with %s", model_dir, winner)


def _weights_in_use(
    model: TrainedRecognizer, language: Language, start: SearchSettings
) -> list[str]:
    network, joint = model.network, start.method == "joint"
    in_use = {
        "lm_weight": language.lm,
        "ctc_weight": joint and network.ctc_output and network.decoder,
        "state_weight": joint and network.state_output,
        "length_bonus": start.method != "greedy",
    }
    return [name for name, used in in_use.items() if used]


class _Trials:
    """Searches over encodings that are computed once."""

    def __init__(
        self, searcher: Searcher, encodings: Mapping[str, Encoding], references: Mapping[str, str]
    ):
        self._searcher, self._encodings, self._references = searcher, encodings, references
        self._counts = cache(self._count)

    def _count(self, settings: SearchSettings) -> Counts:
        texts = {name: self._searcher.best_text(e, settings) for name, e in self._encodings.items()}
        return score(self._references, texts).total

    def error_rate(self, settings: SearchSettings) -> float:
        return self._counts(settings).error_rate

    def descend(self, best: SearchSettings, weights: Sequence[str]) -> SearchSettings:
        """Try each weight's candidates in turn, with the others at their best so far."""
        with progress("tuning", len(weights)) as advance:
            for name in weights:
                if (errors := self._counts(best).errors) < MIN_GAIN:
                    break
                nearest_first = sorted(CANDIDATES[name], key=lambda v: abs(v - getattr(best, name)))
                trials = [best.replace(**{name: value}) for value in nearest_first]
                winner = min(trials, key=lambda trial: self._counts(trial).errors)
                if self._counts(winner).errors <= errors - MIN_GAIN:
                    best = winner
                advance(1)
        return best
