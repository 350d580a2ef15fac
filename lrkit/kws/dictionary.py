"""Which words may be keywords in training, on dev and in a test."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from lrkit.core.errors import LrkitError
from lrkit.core.files import write_lines
from lrkit.core.fingerprint import fingerprint
from lrkit.data.tables import read_table
from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import KEYWORDS, LEXICON, ModelDir
from lrkit.kws.settings import DictionarySplit, KeywordSettings
from lrkit.text.pronunciations import Pronunciations, read_pronunciations, write_pronunciations

Part = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class Dictionary:
    settings: KeywordSettings
    lexicon: Pronunciations
    parts: dict[str, str]
    """Of the training and dev words. With a split, every other word is a test word."""

    @classmethod
    def split(cls, config: Config, spoken: Iterable[str]) -> Self:
        """`spoken` are the words of the training text."""
        assert config.kws
        settings, lexicon = config.kws, read_pronunciations(config.kws.lexicon, config.text)
        known = (w for w in sorted(set(spoken)) if len(lexicon.get(w, ())) >= settings.phonemes)
        drawn = {word: _draw(word, settings.split) for word in known}
        if "train" not in drawn.values():
            raise LrkitError(
                f"{settings.lexicon}: it has no word of the training text with "
                f"{settings.phonemes} phonemes or more; check kws.lexicon and kws.phonemes"
            )
        return cls(settings, lexicon, {w: part for w, part in drawn.items() if part != "test"})

    @classmethod
    def load(cls, model: ModelDir) -> Self:
        assert model.config.kws
        lexicon = {w: tuple(said.split()) for w, said in read_table(model.path / LEXICON).items()}
        return cls(model.config.kws, lexicon, read_table(model.path / KEYWORDS))

    def save(self, directory: Path) -> None:
        write_pronunciations(directory / LEXICON, self.lexicon)
        write_lines(directory / KEYWORDS, (f"{w} {part}" for w, part in self.parts.items()))

    def keywords(self, part: Part, words: Collection[str]) -> list[str]:
        """Those of `words` that belong to that part, in order."""
        settings = self.settings
        fewest = max(settings.phonemes, settings.test_phonemes * (part != "train"))
        shared = part != "train" and not settings.split
        return sorted(
            word
            for word in set(words)
            if len(self.lexicon.get(word, ())) >= fewest
            and (shared or self.parts.get(word, "test") == part)
        )

    def reaches(self, word: str) -> bool:
        """Whether a spotter was trained on it or, if it is zero-shot, on words as short."""
        if not self.settings.split:
            return word in self.parts
        return len(self.lexicon.get(word, word)) >= self.settings.phonemes


def _draw(word: str, split: DictionarySplit | None) -> Part:
    """By a hash, so a word's part depends on neither the seed nor the other words."""
    place = int(fingerprint(word), 16) / 16**16
    if not split or place < split.train:
        return "train"
    return "dev" if place < split.train + split.dev else "test"
