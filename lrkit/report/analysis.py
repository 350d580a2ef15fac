"""The measurements behind a report: errors, and what a recogniser looked at."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lrkit.core.log import log
from lrkit.decoding.conditions import AS_RECORDED, Conditions
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.features.modality import Clip
from lrkit.features.settings import NoiseKind
from lrkit.features.store import FeatureSet
from lrkit.models.probe import watch
from lrkit.models.stream import side_by_side
from lrkit.scoring.score import Score, score
from lrkit.search.settings import SearchSettings
from lrkit.tasks.transcripts import shifted_pairs
from lrkit.text.tokens import BLANK

BEAMS = (1, 2, 4, 8, 16, 32)
SNRS = (-10, -5, 0, 5, 10, 20)
SHIFTS = (-6, -4, -2, 0, 2, 4, 6)
LENGTH_GROUPS = 12

Curves = dict[str, dict[int, Score]]
"""By the curve's name, the score at each value of what is varied."""


@dataclass(frozen=True)
class Explanation:
    tokens: list[str]
    alignments: dict[str, np.ndarray]
    """(tokens, steps) by title: the decoder's attention to each stream, and CTC's posteriors."""
    saliency: np.ndarray | None
    """(time, height, width): how fast the logits of what was read change with each pixel."""
    time_weights: np.ndarray | None
    """(time, branches), of a front end with visual attention."""
    channel_weights: np.ndarray | None


def explain(model: TrainedRecognizer, clip: Clip, text: str) -> Explanation:
    """Of an ensemble's first member, without test-time augmentation."""
    member, tokens = model.members[0], model.tokenizer.encode(text)
    inputs, mask = model.inputs(clip)
    has_crops = "video" in inputs and model.config.crop.mode != "imported"
    video = None
    if has_crops:
        video = inputs["video"] = inputs["video"].float().requires_grad_()
    before, targets = (part.to(model.device) for part in shifted_pairs([tokens]))
    alignments, evidence = {}, []
    # cuDNN's recurrent layers have no gradient in evaluation mode.
    with watch() as seen, torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        streams = member.encode(member.perceive(inputs, mask), mask)
        if member.decoder:
            logits = member.decoder(before, streams)
            evidence.append(_evidence(logits[0], targets[0]))
            names = (
                member.modalities if len(streams) == len(member.modalities) else ["both modalities"]
            )
            for number, name in enumerate(names):
                weights = _mean_attention(seen[f"attention {number}"], len(tokens) + 1)
                alignments[f"Attention to {name}"] = weights[:-1]
        if member.ctc_output:
            steps = member.ctc_output(side_by_side(streams).hidden[0]).log_softmax(-1)
            spoken = steps.argmax(-1) != BLANK
            evidence.append(_evidence(steps[spoken], steps[spoken].argmax(-1)))
            alignments["CTC posteriors"] = _array(steps[:, tokens].exp().T)
        gradient = None if video is None else torch.autograd.grad(evidence, video)[0]
    return Explanation(
        [model.tokenizer.tokens[token] for token in tokens],
        alignments,
        None if gradient is None else _array(gradient[0].abs().sum(1)),
        _array(seen["times"][0]) if "times" in seen else None,
        _array(seen["channels"][0][0]) if "channels" in seen else None,
    )


def _evidence(logits: Tensor, tokens: Tensor) -> Tensor:
    """Not log probabilities, whose gradient vanishes wherever the model is sure."""
    return (logits.gather(1, tokens[:, None]) - logits.mean(1, keepdim=True)).sum()


def _mean_attention(shown: list[Tensor], tokens: int) -> np.ndarray:
    """Over heads and layers, in the log domain. A decoder shows them by layer or by token."""
    logs = torch.cat(shown, 2).unflatten(2, (-1, tokens))[0]
    return _array(logs.mean((0, 1)).softmax(-1))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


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
        count = len(self.features.having("audio"))
        return () if count == 0 else ("white",) if count == 1 else ("babble", "white")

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
        noises = {"clean": AS_RECORDED}
        noises |= {f"{kind} at 0 dB": Conditions(noise=kind, snr=0) for kind in self._noises[:1]}
        return {
            name: self._curve((shift, noise.replace(av_shift=shift)) for shift in SHIFTS)
            for name, noise in noises.items()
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
