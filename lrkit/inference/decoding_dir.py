"""A decoding's directory: the hypotheses, with all that `score` needs beside them."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lrkit.core.errors import UsageError
from lrkit.core.files import locked, write_json, write_lines
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.jobs import Jobs
from lrkit.core.log import log, stage_log
from lrkit.data.tables import write_table
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.store import FeatureSet
from lrkit.inference.decoding_shards import Reader, Tables, read_in_shards
from lrkit.scoring.files import CANDIDATES, HYPOTHESES, REFERENCE, REPORTS, SPEAKERS, SUBSETS

SHARDS = ".shards"
WORD_TIMES, N_BEST = "ctm", "nbest.jsonl"


@dataclass(frozen=True)
class Decoding:
    model: ModelDir
    features: FeatureSet
    path: Path

    @classmethod
    @contextmanager
    def open(
        cls, model: ModelDir, features: FeatureSet, out: Path | None, suffix: str
    ) -> Iterator[Decoding]:
        out = out or model.path / f"decode_{features.directory.resolve().name}{suffix}"
        if (out / HYPOTHESES).exists() and not (out / "settings.json").exists():
            raise UsageError(f"{out} has a `text` that is not a decoding; choose another --out")
        with locked(out), stage_log(out / "decode.log"):
            yield cls(model, features, out)

    def update(
        self,
        read: Reader,
        jobs: Jobs,
        how: Mapping[str, object],
        outputs: Sequence[str],
        language_key: str = "",
        used: Mapping[str, Path | None] = {},
    ) -> Tables:
        """Write the `outputs` of `read`, and give all its tables, unless they are current."""
        out, features, utterances = self.path, self.features, self.features.utterances
        speakers = {utterance.id: utterance.speaker for utterance in utterances}
        subsets = {u.id: u.subset for u in utterances if u.subset}
        known = {SPEAKERS: speakers, REFERENCE: features.references(self.model.config.text)}
        known = {name: table for name, table in (known | {SUBSETS: subsets}).items() if table}
        inputs = fingerprint(self.model.fingerprint, features.fingerprint, language_key, how, known)
        stamp = Stamp(out / ".stamp", inputs, [out / name for name in (*outputs, *known)])
        if stamp.is_current():
            (out / HYPOTHESES).touch()  # `lrkit score` takes the newest
            log.info("%s is up to date", out / HYPOTHESES)
            shutil.rmtree(out / SHARDS, ignore_errors=True)
            return {}
        found = read_in_shards(read, features.kept, out / SHARDS / inputs, jobs, out / "log")
        tables: Tables = {**known, **{name: found.get(name, []) for name in outputs}}
        stale = (
            out / name for name in (HYPOTHESES, REFERENCE, SUBSETS, CANDIDATES, WORD_TIMES, N_BEST)
        )
        for path in (*stale, *(out / REPORTS).rglob("result.*")):
            path.unlink(missing_ok=True)
        paths = {"model": self.model.path, "data": features.directory, **used}
        write_json(out / "settings.json", {**{k: p and str(p) for k, p in paths.items()}, **how})
        for name in sorted(tables, key=HYPOTHESES.__eq__):  # last, as they mark a whole decoding
            if isinstance(content := tables[name], list):
                write_lines(out / name, content)
            else:
                write_table(out / name, content)
        stamp.record()
        shutil.rmtree(out / SHARDS, ignore_errors=True)
        if features.rejected:
            log.warning("%d unusable clips have no hypothesis", len(features.rejected))
        log.info("wrote %s", out / HYPOTHESES)
        return found
