"""What a user can change about mining."""

from typing import Self

from pydantic import Field, model_validator

from lrkit.core.settings import Settings

ENGLISH_ALIGNER = "facebook/wav2vec2-base-960h"
TRANSCRIBER, LANGUAGE_DETECTOR = "openai/whisper-small", "openai/whisper-tiny"

Pattern = list[list[list[str]]]
"""Of a grammar: its slots, their phrases, and their words."""


class MiningSettings(Settings):
    language: str = Field("en", pattern="^[a-z]{2,3}$")
    aligner: str = ENGLISH_ALIGNER
    """A CTC recogniser of that language: a Hugging Face repository, or a folder."""
    transcriber: str = TRANSCRIBER
    """For videos without subtitles."""
    grammar: list[Pattern] = Field([], repr=False)
    """The sentences that are expected in those. Whisper writes only the other speech."""
    max_lag: float = Field(20, ge=1, le=120)
    """How many seconds round its expected time a sentence is looked for."""
    max_characters: int = Field(100, ge=10, le=300)
    max_seconds: float = Field(10, ge=2, le=60)

    @model_validator(mode="after")
    def _aligner_knows_the_language(self) -> Self:
        if self.language != "en" and self.aligner == ENGLISH_ALIGNER:
            raise ValueError(
                f"the default aligner knows only English; name a CTC recogniser of "
                f"'{self.language}' with --aligner"
            )
        return self
