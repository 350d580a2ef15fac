"""Writing the text of speech that follows a grammar, from the aligner's posteriors.

Whisper writes commands, letters and digits as the everyday words that they sound like. A grammar
leaves the aligner only the sentences that can have been said.
"""

from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np

from lrkit.core.errors import LrkitError
from lrkit.decoding.setups import StoredSetups
from lrkit.experiment.model_dir import ModelDir
from lrkit.mining.alignment import margin
from lrkit.mining.recognizers import STEP_RATE, Posteriors
from lrkit.mining.settings import Pattern
from lrkit.mining.subtitles import Form, normalize, spoken_forms
from lrkit.search.alignment import locate
from lrkit.text.grammar import read_grammar
from lrkit.transcribe.writers import Cue

MOST_PATTERNS = 10_000
"""Each choice of optional slots counts as a pattern."""
MOST_SPELLINGS = 8
"""Of a phrase."""
LEAST_COVERED = 0.5
"""The share of a window's tokens that its sentences must cover, or else it is free speech."""


def read_patterns(path: Path) -> list[Pattern]:
    """Those of a grammar, or of any that a model stores, with and without each optional slot."""
    file = StoredSetups(ModelDir(path)).default.grammar if path.is_dir() else path
    patterns = read_grammar(file, normalize, stored=file != path).patterns if file else []

    def expanded() -> Iterator[Pattern]:
        for slots in patterns:
            ways = ([[*filter(None, slot)], *[[]] * ([] in slot)] for slot in slots)
            yield from filter(None, ([*filter(None, way)] for way in product(*ways)))

    if len(plain := list(islice(expanded(), MOST_PATTERNS + 1))) > MOST_PATTERNS:
        raise LrkitError(f"{file}: over {MOST_PATTERNS:,} patterns, counting each optional slot")
    return plain


class GrammarTranscriber:
    def __init__(self, patterns: list[Pattern], heard: Posteriors, language: str):
        self._heard = heard
        spelled = (
            [[f for phrase in slot for f in _forms(phrase, language) if heard.tokens(f.spelling)]
             for slot in slots]
            for slots in patterns
        )  # fmt: skip
        self._patterns = [slots for slots in spelled if all(slots)]

    def cues(self, start: int, end: int) -> list[Cue]:
        """The sentences between these steps, or none if most of the speech is something else."""
        costs, found = self._heard.costs(start, end), []
        for slots in self._patterns:
            tokens = [[self._heard.tokens(form.spelling) for form in slot] for slot in slots]
            for place in locate(costs, tokens, 2 * len(costs) // STEP_RATE + 1):
                said = [slot[n].words for slot, n in zip(slots, place.spellings, strict=True)]
                letters = np.array([len("".join(words)) for words in said])
                if (gain := margin(place.costs, letters)) >= 0:
                    found.append((gain, place.start, place.end, " ".join(sum(said, ()))))
        covered, cues = np.zeros(len(costs), bool), []
        for _, first, last, text in sorted(found, reverse=True):
            if not covered[first:last].any():
                covered[first:last] = True
                times = (start + first) / STEP_RATE, (start + last) / STEP_RATE
                cues.append(Cue(*times, [f"{text}."]))
        spoken = covered[self._heard.speech(start, end) - start]
        return sorted(cues) if spoken.sum() >= LEAST_COVERED * len(spoken) else []


def _forms(phrase: list[str], language: str) -> Iterator[Form]:
    parts = [forms for word in phrase for forms in spoken_forms(word, language)]
    for forms in islice(product(*parts), MOST_SPELLINGS):
        yield Form(tuple(phrase), "".join(form.spelling for form in forms))
