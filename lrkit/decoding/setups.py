"""Decoding set-ups: an LM, a grammar and search settings. A model stores those tuned for it."""

import shutil
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import remove, write_json
from lrkit.core.fingerprint import file_digest, fingerprint
from lrkit.core.outputs import replacing
from lrkit.core.settings import Settings
from lrkit.experiment.model_dir import CARD, CONFIG, DECODING, WEIGHTS, ModelDir
from lrkit.search.settings import SearchSettings

NEURAL_LM_FILES = (CARD, CONFIG, WEIGHTS, "tokens.txt", "tokens.model")
STORED = ("lm", "grammar", "second_lm")
Choice = str | PathLike[str] | None
"""A path; "none" for nothing; None for no choice."""


@dataclass(frozen=True)
class Language:
    """What a search knows of the language."""

    lm: Path | None = None
    grammar: Path | None = None
    second_lm: Path | None = None
    lexicon: Path | None = None
    hot_words: tuple[str, ...] = ()

    @classmethod
    def of(cls, lm: Choice, grammar: Choice, second_lm: Choice = None) -> Language:
        given = lm, grammar, second_lm
        paths = [None if c is None or str(c).lower() == "none" else Path(c) for c in given]
        chosen = cls(paths[0], paths[1], paths[2])
        for path in chosen.lm, chosen.second_lm:
            if path and not path.exists():
                raise LrkitError(f"{path}: no such LM; `lrkit lm` (stage 5) makes them")
        if chosen.grammar and not chosen.grammar.is_file():
            raise LrkitError(f"{chosen.grammar}: no such grammar file")
        return chosen

    def with_words(self, lexicon: Choice, hot_words: Sequence[str]) -> Language:
        """These are never stored or tuned for, so they add to any set-up."""
        if lexicon and not Path(lexicon).is_file():
            raise LrkitError(f"{lexicon}: no such lexicon")
        phrases = [hot_words] if isinstance(hot_words, str) else sorted(hot_words)
        return replace(self, lexicon=Path(lexicon) if lexicon else None, hot_words=tuple(phrases))

    def __bool__(self) -> bool:
        return any(astuple(self))

    @cached_property
    def key(self) -> str:
        """Follows the content, so that tuned weights are found wherever the files are."""
        digests = [
            path and (ModelDir(path).fingerprint if path.is_dir() else file_digest(path))
            for path in (self.lm, self.grammar, self.second_lm, self.lexicon)
        ]
        more = [*digests[2:], *self.hot_words]
        return fingerprint(digests[:2] + more * any(more))

    def adapt(self, settings: SearchSettings) -> SearchSettings:
        """Greedy search can use no LM or grammar, so with one it becomes CTC prefix search."""
        return settings.replace(method="ctc") if settings.method == "greedy" and self else settings

    def __str__(self) -> str:
        more = {
            "second LM": self.second_lm,
            "lexicon": self.lexicon,
            "hot words": some(self.hot_words),
        }
        rest = "".join(f", {name} {value}" for name, value in more.items() if value)
        return f"LM {self.lm or 'none'}, grammar {self.grammar or 'none'}{rest}"


class Tuned(Settings):
    search: SearchSettings
    dev_error: float
    tuned_on: str
    """A fingerprint of the dev data and of the settings that the tuning began with."""


class Index(Settings):
    lm: str | None = None
    grammar: str | None = None
    second_lm: str | None = None
    """The default LMs and grammar, as names in the model's `decoding` directory."""
    tuned: dict[str, Tuned] = {}
    """By the key of the language that they were tuned for."""


class StoredSetups:
    def __init__(self, model: ModelDir):
        self._model, self._directory = model, model.path / DECODING
        self._path = self._directory / "index.json"
        self.index = Index.read(self._path) if self._path.exists() else Index()

    @property
    def default(self) -> Language:
        names = self.index.lm, self.index.grammar, self.index.second_lm
        return Language.of(*(name and self._directory / name for name in names))

    def language(self, lm: Choice, grammar: Choice, second_lm: Choice) -> Language:
        """An LM or a grammar replaces all of the stored default; a second LM only its own part."""
        if lm is not None or grammar is not None:
            return Language.of(lm, grammar, second_lm)
        default = self.default
        return default if second_lm is None else Language.of(default.lm, default.grammar, second_lm)

    def choose(
        self,
        lm: Choice,
        grammar: Choice,
        second_lm: Choice = None,
        lexicon: Choice = None,
        hot_words: Sequence[str] = (),
    ) -> tuple[Language, SearchSettings]:
        """The language, with any settings that were tuned for it."""
        language = self.language(lm, grammar, second_lm)
        tuned = self.index.tuned.get(language.key)
        language = language.with_words(lexicon, hot_words)
        return language, language.adapt(tuned.search if tuned else self._model.config.search)

    def store(
        self, tuned: dict[str, Tuned], default: Language | None, overwrite: bool = False
    ) -> None:
        """Add tuned settings. The files of a new default are copied into the model."""
        names, superseded = self.index.model_dump(include=set(STORED)), []
        if default is not None:
            superseded = self._superseded(default)
            for kind in STORED:
                path = getattr(default, kind)
                name = path and f"{kind}-{default.key}{path.suffix}"
                names[kind] = name and self._copy(path, name, overwrite)
        self.index = Index(**names, tuned=self.index.tuned | tuned)
        write_json(self._path, self.index.plain())
        for path in superseded:
            if path.name not in names.values():
                remove(path)

    def _superseded(self, new: Language) -> list[Path]:
        """Stored files may be the only copies. An LM gives way to another, a grammar to itself."""
        try:
            old = self.default
            key = old.key
        except LrkitError:
            return []
        pairs = [(old.lm, new.lm), (old.second_lm, new.second_lm)]
        if old.grammar and new.grammar and file_digest(old.grammar) == file_digest(new.grammar):
            pairs.append((old.grammar, new.grammar))
        # The name holds the key of the content that was stored, so an edit shows.
        return [path for path, successor in pairs if path and successor and key in path.name]

    def _copy(self, source: Path, name: str, overwrite: bool) -> str:
        for part in NEURAL_LM_FILES if source.is_dir() else [""]:
            if (source / part).exists():
                with replacing(self._directory / name / part, "tune", overwrite) as temporary:
                    shutil.copyfile(source / part, temporary)
        return name
