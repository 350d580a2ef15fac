"""Every keyword tried on every clip of a data directory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lrkit.core.errors import LrkitError, some
from lrkit.core.log import log, progress
from lrkit.features.store import FeatureSet
from lrkit.inference.keywords.method import Method
from lrkit.text.normalize import TextSettings
from lrkit.text.words import spaced

MAX_TRIALS = 50_000_000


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
    clips = method.watch((utterance.id, features.clip(utterance)) for utterance in features.kept)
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
