"""Splits that are the same on every machine, and the check that they do not overlap."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from lrkit.core.fingerprint import fingerprint
from lrkit.data.directory import Utterance


def shuffled(utterances: Iterable[Utterance], seed: object) -> list[Utterance]:
    """Ordered by a hash of the id, so adding or removing one does not move the others."""
    return sorted(utterances, key=lambda utterance: fingerprint(seed, utterance.id))


def hold_out(
    utterances: Sequence[Utterance], fraction: float, seed: object
) -> tuple[list[Utterance], list[Utterance]]:
    """Return (rest, held), with `fraction` of each speaker's utterances held."""
    by_speaker = defaultdict(list)
    for utterance in shuffled(utterances, seed):
        by_speaker[utterance.speaker].append(utterance)
    rest, held = [], []
    for spoken in by_speaker.values():
        count = min(max(1, round(fraction * len(spoken))), len(spoken) - 1)
        held += spoken[:count]
        rest += spoken[count:]
    return rest, held


def shared_footage(training: Sequence[Utterance], held: Sequence[Utterance]) -> list[str]:
    """The ids in `held` that show the same stretch of the same file as a training utterance."""
    spans = defaultdict(list)
    for utterance in training:
        spans[_file(utterance)].append(utterance.segment)
    return [
        u.id
        for u in held
        if any(
            not (seen and u.segment) or (seen.start < u.segment.end and u.segment.start < seen.end)
            for seen in spans.get(_file(u), ())
        )
    ]


def _file(utterance: Utterance) -> Path:
    return Path(utterance.video or utterance.audio or "").resolve()
