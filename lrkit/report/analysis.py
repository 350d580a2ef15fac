"""The measurements behind a report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import get_args

from lrkit.core.log import log
from lrkit.features.noise import NoiseKind
from lrkit.features.store import FeatureSet
from lrkit.inference.conditions import AS_RECORDED, Conditions
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.scoring.score import Score, score
from lrkit.search.settings import SearchSettings

BEAMS = (1, 2, 4, 8, 16, 32)
SNRS = (-10, -5, 0, 5, 10, 20)
SHIFTS = (-6, -4, -2, 0, 2, 4, 6)
LENGTH_GROUPS = 12

Curves = dict[str, dict[int, Score]]
"""By the curve's name, the score at each value of what is varied."""


@dataclass(frozen=True)
class Analysis:
    """Decodes a set as `decode` does, and a sample of it again under other conditions."""

    model: TrainedRecognizer
    searcher: Searcher
    settings: SearchSettings
    features: FeatureSet
    sample_size: int

    @property
    def sample(self) -> FeatureSet:
        """Evenly spread over the set."""
        sample, everyone = copy(self.features), self.features.utterances
        count = min(self.sample_size, len(everyone))
        sample.utterances = [everyone[n * len(everyone) // count] for n in range(count)]
        sample.kept = [u for u in sample.utterances if u.id not in sample.rejected]
        return sample

    def decode(self, features: FeatureSet, conditions: Conditions = AS_RECORDED) -> dict[str, str]:
        encodings = self.model.encode_all(features, f"decoding{conditions.suffix}", conditions)
        return {
            name: self.searcher.best_text(encoded, self.settings) for name, encoded in encodings
        }

    def score(self, features: FeatureSet, texts: Mapping[str, str]) -> Score:
        return score(features.references(self.model.config.text), texts)

    def by_beam(self) -> Curves:
        if self.settings.method == "greedy":
            return {}
        log.info("trying beams of %s", ", ".join(map(str, BEAMS)))
        sample, texts = self.sample, {beam: dict[str, str]() for beam in BEAMS}
        for name, encoded in self.model.encode_all(sample, "beams"):
            for beam in BEAMS:
                texts[beam][name] = self.searcher.best_text(
                    encoded, self.settings.replace(beam=beam)
                )
        return {"": {beam: self.score(sample, texts[beam]) for beam in BEAMS}}

    def by_snr(self) -> Curves:
        if "audio" not in self.model.config.model.senses:
            return {}
        log.info("adding noise at %s dB", ", ".join(map(str, SNRS)))
        return {
            kind: self._curve((snr, Conditions(noise=kind, snr=snr)) for snr in SNRS)
            for kind in get_args(NoiseKind)
        }

    def by_shift(self) -> Curves:
        if self.model.config.model.modality != "av":
            return {}
        log.info("shifting the video by %s frames", ", ".join(map(str, SHIFTS)))
        # In clean sound the lips hardly count, so a shift shows mostly in noise.
        sounds = {"clean": AS_RECORDED, "babble at 0 dB": Conditions(noise="babble", snr=0)}
        return {
            name: self._curve((shift, sound.replace(av_shift=shift)) for shift in SHIFTS)
            for name, sound in sounds.items()
        }

    def _curve(self, points: Iterable[tuple[int, Conditions]]) -> dict[int, Score]:
        sample = self.sample
        return {x: self.score(sample, self.decode(sample, conditions)) for x, conditions in points}


def by_length(result: Score) -> dict[str, Score]:
    """By the number of words in the reference, in ranges if there are many."""
    lengths = [len(sentence.reference) for sentence in result.sentences]
    shortest, groups = min(lengths), defaultdict(list)
    size = -(-(max(lengths) - shortest + 1) // LENGTH_GROUPS)
    for length, sentence in zip(lengths, result.sentences, strict=True):
        groups[length - (length - shortest) % size].append(sentence)
    return {
        f"{low}–{low + size - 1}" if size > 1 else str(low): Score(result.unit, groups[low], [])
        for low in sorted(groups)
    }
