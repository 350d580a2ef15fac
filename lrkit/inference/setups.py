"""Decoding set-ups: an LM, a grammar and search settings. A model stores those tuned for it."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

from lrkit.core.errors import LrkitError
from lrkit.core.files import copy_file, remove, write_json
from lrkit.core.fingerprint import file_digest, fingerprint
from lrkit.core.settings import Settings
from lrkit.experiment.model_dir import CARD, CONFIG, DECODING, WEIGHTS, ModelDir
from lrkit.search.settings import SearchSettings

LSTM_FILES = (CARD, CONFIG, WEIGHTS, "tokens.txt", "tokens.model")
Choice = str | PathLike[str] | None
"""A path; "none" for nothing; None for no choice."""


@dataclass(frozen=True)
class Language:
    """What a search knows of the language."""

    lm: Path | None = None
    grammar: Path | None = None

    @classmethod
    def of(cls, lm: Choice, grammar: Choice) -> "Language":
        chosen = cls(
            *(None if c is None or str(c).lower() == "none" else Path(c) for c in (lm, grammar))
        )
        if chosen.lm and not chosen.lm.exists():
            raise LrkitError(f"{chosen.lm}: no such LM; `lrkit lm` (stage 5) makes them")
        if chosen.grammar and not chosen.grammar.is_file():
            raise LrkitError(f"{chosen.grammar}: no such grammar file")
        return chosen

    @cached_property
    def key(self) -> str:
        """Follows the content, so that tuned weights are found wherever the files are."""
        digests = [
            path and (ModelDir(path).fingerprint if path.is_dir() else file_digest(path))
            for path in (self.lm, self.grammar)
        ]
        return fingerprint(digests)

    def adapt(self, settings: SearchSettings) -> SearchSettings:
        """Greedy search can use no LM or grammar, so with one it becomes CTC prefix search."""
        needs_beam = settings.method == "greedy" and (self.lm or self.grammar)
        return settings.replace(method="ctc") if needs_beam else settings

    def __str__(self) -> str:
        return f"LM {self.lm or 'none'}, grammar {self.grammar or 'none'}"


class Tuned(Settings):
    search: SearchSettings
    dev_error: float
    tuned_on: str
    """A fingerprint of the dev data and of the settings that the tuning began with."""


class Index(Settings):
    lm: str | None = None
    grammar: str | None = None
    """The default LM and grammar, as names in the model's `decoding` directory."""
    tuned: dict[str, Tuned] = {}
    """By the key of the language that they were tuned for."""


class StoredSetups:
    def __init__(self, model: ModelDir):
        self._model, self._directory = model, model.path / DECODING
        self._path = self._directory / "index.json"
        self.index = Index.read(self._path) if self._path.exists() else Index()

    @property
    def default(self) -> Language:
        lm, grammar = (n and self._directory / n for n in (self.index.lm, self.index.grammar))
        return Language.of(lm, grammar)

    def choose(self, lm: Choice, grammar: Choice) -> tuple[Language, SearchSettings]:
        """The stored default unless either is given, with its tuned settings if it has any."""
        language = self.default if lm is None and grammar is None else Language.of(lm, grammar)
        tuned = self.index.tuned.get(language.key)
        return language, tuned.search if tuned else language.adapt(self._model.config.search)

    def store(self, tuned: dict[str, Tuned], default: Language | None) -> None:
        """Add tuned settings. The files of a new default are copied into the model."""
        lm, grammar = self.index.lm, self.index.grammar
        if default:
            lm, grammar = (
                self._copy(path, f"{kind}-{default.key}{path.suffix}") if path else None
                for kind, path in (("lm", default.lm), ("grammar", default.grammar))
            )
        self.index = Index(lm=lm, grammar=grammar, tuned=self.index.tuned | tuned)
        write_json(self._path, self.index.plain())
        for path in [*self._directory.glob("lm-*"), *self._directory.glob("grammar-*")]:
            if path.name not in (lm, grammar):
                remove(path)

    def _copy(self, source: Path, name: str) -> str:
        for part in LSTM_FILES if source.is_dir() else [""]:
            if (source / part).exists():
                copy_file(source / part, self._directory / name / part)
        return name
