"""The measurements behind a report."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from lrkit.core.log import log
from lrkit.features.noise import NoiseKind
from lrkit.features.store import FeatureSet
from lrkit.inference.conditions import AS_RECORDED, Conditions
from lrkit.inference.network import Encoding, TrainedRecognizer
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

    @cached_property
    def references(self) -> dict[str, str]:
        return self.features.references(self.model.config.text)

    @cached_property
    def sample(self) -> dict[str, str]:
        """References, evenly spread over the set."""
        everyone, count = list(self.references.items()), min(self.sample_size, len(self.references))
        return dict(everyone[n * len(everyone) // count] for n in range(count))

    def decode(self, names: Container[str], conditions: Conditions = AS_RECORDED) -> dict[str, str]:
        encodings = self.model.encode_all(self.features, "decoding", conditions, names)
        return self._texts(encodings, self.settings)

    def _texts(
        self, encodings: Iterable[tuple[str, Encoding]], settings: SearchSettings
    ) -> dict[str, str]:
        found = self.searcher.search_all(encodings, settings, 1)
        return {name: self.searcher.text(results) for name, _, results in found}

    def by_beam(self) -> Curves:
        if self.settings.method == "greedy":
            return {}
        log.info("trying beams of %s", ", ".join(map(str, BEAMS)))
        encodings = list(self.model.encode_all(self.features, "beams", only=self.sample))
        texts = {beam: self._texts(encodings, self.settings.replace(beam=beam)) for beam in BEAMS}
        return {"": {beam: score(self.sample, texts[beam]) for beam in BEAMS}}

    @property
    def _noises(self) -> tuple[NoiseKind, ...]:
        """Those that can be added, the most natural first."""
        heard = len(self.features.having("audio"))
        return () if heard == 0 else ("white",) if heard == 1 else ("babble", "white")

    def by_snr(self) -> Curves:
        if not self._noises:
            return {}
        log.info("adding noise at %s dB", ", ".join(map(str, SNRS)))
        return {
            kind: self._curve((snr, Conditions(noise=kind, snr=snr)) for snr in SNRS)
            for kind in self._noises
        }

    def by_shift(self) -> Curves:
        if self.model.config.model.modality != "av":
            return {}
        log.info("shifting the video by %s frames", ", ".join(map(str, SHIFTS)))
        sounds = {"clean": AS_RECORDED}
        sounds |= {f"{kind} at 0 dB": Conditions(noise=kind, snr=0) for kind in self._noises[:1]}
        return {
            name: self._curve((shift, sound.replace(av_shift=shift)) for shift in SHIFTS)
            for name, sound in sounds.items()
        }

    def _curve(self, points: Iterable[tuple[int, Conditions]]) -> dict[int, Score]:
        return {x: score(self.sample, self.decode(self.sample, tested)) for x, tested in points}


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
