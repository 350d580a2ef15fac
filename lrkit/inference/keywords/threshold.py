"""The score from which a search reports a keyword. It is chosen on dev, and kept with the model."""

from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import write_json
from lrkit.core.fingerprint import fingerprint
from lrkit.core.log import log
from lrkit.core.settings import Settings
from lrkit.experiment.model_dir import DECODING
from lrkit.inference.held_out import held_out_data
from lrkit.inference.keywords.method import Method
from lrkit.inference.keywords.trials import run_trials, spoken_words, true_pairs
from lrkit.scoring.detection import TradeOff, best_threshold
from lrkit.tasks.keyword_dictionary import Dictionary

UNTUNED = 0.5
MOST_KEYWORDS = 500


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


def tune_threshold(method: Method, data: Path | None = None) -> float:
    """That of the highest F1 over all pairs of a dev keyword and a dev clip."""
    files, path = method.files, _path(method)
    features = held_out_data(files, data, "dev", files.config.model.modality)
    if path.exists() and (tuned := Tuned.read(path)).tuned_on == features.fingerprint:
        log.info("%s is up to date", path)
        return tuned.threshold
    words = [w for w in spoken_words(features, files.config.text) if not method.obstacle(w)]
    if files.config.kws:
        words = Dictionary.load(files).keywords("dev", words)
    keywords = sorted(words, key=fingerprint)[:MOST_KEYWORDS]
    true = true_pairs(features, files.config.text, keywords)
    if true.all():
        raise LrkitError(f"{features.name}: too few of the model's dev keywords are said in it")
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
