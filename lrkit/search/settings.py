"""How to search, and how much each scorer counts."""

from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lrkit.core.settings import Settings

Method = Literal["greedy", "ctc", "joint"]
MAX_BEAM = 2000


class SearchSettings(Settings):
    method: Method = "joint"
    beam: int = Field(10, ge=1, le=MAX_BEAM)
    token_beam: PositiveInt = 64
    """In the CTC search without a grammar, how many of a frame's tokens can extend a prefix."""
    threshold: PositiveFloat | None = None
    """In the CTC search, a prefix this far behind the best is dropped."""
    as_espnet: bool = False
    """Prune and end the joint search as ESPnet does, unless there is a grammar or a lexicon."""
    lm_in_pre_beam: bool = True
    """With `as_espnet`, the LMs help the decoder to choose the tokens that CTC then scores."""
    ctc_weight: float = Field(0.3, ge=0, le=1)
    """In the joint search. The attention decoder has the rest of 1."""
    state_weight: NonNegativeFloat = 0.3
    """Of the word-state head, in the joint search."""
    lm_weight: NonNegativeFloat = 0.3
    second_lm_weight: NonNegativeFloat = 0.3
    hot_word_bonus: NonNegativeFloat = 5.0
    """Added each time that a hot word is read."""
    length_bonus: float = 0.0
    """Added for each token."""
    length_power: NonNegativeFloat = 0.0
    """The length penalty's `power`; 0 for none."""
    length_offset: NonNegativeFloat = 0.0
    """Results are ranked by their score over ((offset + tokens) / (offset + 1)) ** power."""

    def normalise(self, score: Any, tokens: Any) -> Any:
        """Of numbers or of arrays."""
        offset = self.length_offset
        return score / ((offset + np.maximum(tokens, 1)) / (offset + 1)) ** self.length_power

    def __str__(self) -> str:
        if self.method == "greedy":
            return "greedy search"
        always = {"beam", "lm_weight", "length_bonus"}
        always |= {"ctc_weight", "state_weight"} if self.method == "joint" else set()
        changed = self.model_dump(exclude={"method"}, exclude_defaults=True)
        shown = self.model_dump(include={*always, *changed})
        values = (f"{name.replace('_', ' ')} {value:g}" for name, value in shown.items())
        return f"{self.method} search ({', '.join(values)})"
