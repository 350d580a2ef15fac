"""Every keyword tried on every clip of a data directory, and the threshold chosen that way."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import write_json
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log, progress
from lrkit.core.settings import Settings
from lrkit.decoding.conditions import held_out_data
from lrkit.experiment.model_dir import DECODING
from lrkit.features.store import FeatureSet
from lrkit.kws.dictionary import Dictionary
from lrkit.kws.methods.base import Method
from lrkit.kws.methods.spotter import BySpotter
from lrkit.kws.metrics import TradeOff, best_threshold
from lrkit.text.normalize import TextSettings, spaced

MAX_TRIALS = 50_000_000
UNTUNED = 0.5
"""The threshold of a model whose dev data is gone."""
MOST_KEYWORDS = 500
"""Of the dev keywords on which the threshold is chosen."""


class Trials(NamedTuple):
    """(keywords, utterances). What cannot be tried scores 0, and so counts as a miss."""

    scores: np.ndarray
    frames: np.ndarray
    """Where each score was highest."""


def run_trials(method: Method, features: FeatureSet, keywords: Sequence[str]) -> Trials:
    shape = len(keywords), len(features.utterances)
    if shape[0] * shape[1] > MAX_TRIALS:
        raise LrkitError(
            f"{features.name}: {shape[0]} keywords on {shape[1]} clips are more than "
            f"{MAX_TRIALS:,} pairs; name fewer with --keywords"
        )
    trials = Trials(np.zeros(shape), np.zeros(shape, np.int32))
    written = list(map(method.files.config.text.normalize, keywords))
    if barred := dict.fromkeys(keyword for keyword in written if method.obstacle(keyword)):
        log.warning("%s cannot write %s, so it misses them", method.files.path, some(barred))
    rows = [row for row, keyword in enumerate(written) if keyword not in barred]
    queries = method.queries([written[row] for row in rows])
    columns = {utterance.id: column for column, utterance in enumerate(features.utterances)}
    clips = method.encode((utterance.id, features.clip(utterance)) for utterance in features.kept)
    with progress("spotting", len(features.kept)) as advance:
        for name, first, scores in method.score_all(clips, queries):
            cells = rows[first : first + len(scores)], columns[name]
            trials.scores[cells], trials.frames[cells] = scores.max(1), scores.argmax(1)
            advance(first == 0)
    return trials


def spoken_words(features: FeatureSet, rule: TextSettings) -> set[str]:
    features.require_transcripts()
    return {word for text in features.references(rule).values() for word in spaced(text).split()}


def true_pairs(features: FeatureSet, rule: TextSettings, keywords: Sequence[str]) -> np.ndarray:
    """(keywords, utterances): whether the transcript has the keyword, as whole words."""
    texts = [_padded(rule.normalize(utterance.text or "")) for utterance in features.utterances]
    wanted = (_padded(rule.normalize(keyword)) for keyword in keywords)
    return np.array([[keyword in text for text in texts] for keyword in wanted], bool)


def _padded(text: str) -> str:
    return f" {' '.join(spaced(text).split())} "


class Tuned(Settings):
    threshold: float
    dev_eer: float
    tuned_on: str
    """A fingerprint of the dev data."""


def find_threshold(method: Method) -> float:
    """The stored one. The first time it is chosen now, if the model's dev data is at hand."""
    if _path(method).exists():
        return Tuned.read(_path(method)).threshold
    try:
        return tune_threshold(method)
    except LrkitError as error:
        log.warning("using a threshold of %g, since none can be chosen (%s); "
                    "`lrkit kws tune --data DIR` chooses one", UNTUNED, error)  # fmt: skip
        return UNTUNED


def ensure_familiarity(spotter: BySpotter) -> None:
    """A spotter that was stored without it gets it now, if its dev data is at hand."""
    try:
        if not spotter.familiarity:
            spotter.calibrate(held_out_data(spotter.files, None, "dev", "video"))
    except LrkitError as error:
        log.warning("hits on faces unlike the training data's cannot be left out (%s); "
                    "`lrkit kws tune --data DIR` mends that", error)  # fmt: skip


def tune_threshold(method: Method, data: Path | None = None) -> float:
    """That of the highest F1 over all pairs of a dev keyword and a dev clip."""
    files, path = method.files, _path(method)
    features = held_out_data(files, data, "dev", files.config.model.modality)
    if path.exists() and (tuned := Tuned.read(path)).tuned_on == features.fingerprint:
        if isinstance(method, BySpotter) and not method.familiarity:
            method.calibrate(features)
        log.info("%s is up to date", path)
        return tuned.threshold
    words = [w for w in spoken_words(features, files.config.text) if not method.obstacle(w)]
    if files.config.kws:
        words = Dictionary.load(files).keywords("dev", words)
    keywords = sorted(words, key=fingerprint)[:MOST_KEYWORDS]
    true = true_pairs(features, files.config.text, keywords)
    if true.all():
        raise LrkitError(f"{features.name}: too few of the model's dev keywords are said in it")
    if isinstance(method, BySpotter):
        method.calibrate(features)
    log.info("choosing a threshold with %d keywords on %s", len(keywords), features.name)
    scores = run_trials(method, features, keywords).scores
    threshold, (error, _) = best_threshold(scores, true), TradeOff.of(scores, true).equal_error()
    log.info("threshold %.4g; the equal error rate on dev is %.2f%%", threshold, 100 * error)
    tuned = Tuned(threshold=threshold, dev_eer=100 * error, tuned_on=features.fingerprint)
    try:
        write_json(path, tuned.plain())
    except (LrkitError, OSError) as cause:
        log.warning("%s; give --threshold %.4g to save choosing it again", cause, threshold)
    return threshold


def _path(method: Method) -> Path:
    return method.files.path / DECODING / f"keywords_{method.name}.json"
