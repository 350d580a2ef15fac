"""How to search, and how much each scorer counts."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from lrkit.core.settings import Settings

Method = Literal["greedy", "ctc", "joint"]


class SearchSettings(Settings):
    method: Method = "joint"
    beam: int = Field(10, ge=1, le=2000)
    ctc_weight: float = Field(0.3, ge=0, le=1)
    """In the joint search. The attention decoder has the rest of 1."""
    state_weight: NonNegativeFloat = 0.3
    """Of the word-state head, in the joint search."""
    lm_weight: NonNegativeFloat = 0.3
    length_bonus: float = 0.0
    """Added for each token."""
    length_power: NonNegativeFloat = 0.0
    length_offset: NonNegativeFloat = 0.0
    """Results are ranked by their score over ((offset + tokens) / (offset + 1)) ** power."""

    def normalise(self, score: float, tokens: int) -> float:
        offset = self.length_offset
        return score / ((offset + max(tokens, 1)) / (offset + 1)) ** self.length_power

    def __str__(self) -> str:
        if self.method == "greedy":
            return "greedy search"
        joint_only = set() if self.method == "joint" else {"ctc_weight", "state_weight"}
        unused = set() if self.length_power else {"length_power", "length_offset"}
        shown = self.model_dump(exclude={"method", *joint_only, *unused})
        values = (f"{name.replace('_', ' ')} {value:g}" for name, value in shown.items())
        return f"{self.method} search ({', '.join(values)})"
