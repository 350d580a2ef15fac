"""Holding each face to the evidence that it usually gives.

A voice-over in the same voice and rhythm can fit as well as the true speech of a face that the
network hardly knows, so no one threshold serves both.
"""

from collections.abc import Sequence

import numpy as np

from lrkit.mining.judging import TOLL, Claim, judge, word_frames
from lrkit.mining.results import Line

SHARE, LOWEST, HIGHEST = 0.55, 0.93, 2.2
"""The evidence for each frame that is asked of a face: a share of its usual, within these bounds.

The lowest is about what `judge` asks anyway, of a line of a second and a half.
"""
ALIKE, LEAST_LINES, NEAR_LINES = 0.85, 3, 100
"""The correlation of two mouths that are one person's; how many must have spoken, and how near."""


def calibrated(lines: Sequence[Line], claims: Sequence[Sequence[Claim]]) -> list[list[Claim]]:
    spoken = [verdict for verdict in judge(lines, claims) if verdict.sighting is not None]
    numbers = np.array([verdict.number for verdict in spoken])
    rates = np.array([TOLL + v.score / np.diff(word_frames(v.line)).sum() for v in spoken])
    looks = np.array([c.look for v in spoken for c in claims[v.number] if c.sighting == v.sighting])

    def held_to_its_face(number: int, claim: Claim) -> Claim:
        near = slice(*np.searchsorted(numbers, [number - NEAR_LINES, number + NEAR_LINES]))
        usual = rates[near][looks[near] @ claim.look > ALIKE] if spoken else []
        if len(usual) < LEAST_LINES:
            return claim
        more = np.clip(SHARE * np.median(usual), LOWEST, HIGHEST) - LOWEST
        return claim._replace(scores=claim.scores - more * np.diff(word_frames(lines[number])))

    return [[held_to_its_face(number, c) for c in own] for number, own in enumerate(claims)]
