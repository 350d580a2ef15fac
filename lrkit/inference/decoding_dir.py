"""A decoding's directory: the hypotheses, with all that `score` needs beside them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lrkit.core.errors import UsageError
from lrkit.core.files import locked, write_json, write_lines
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.log import log, stage_log
from lrkit.data.tables import write_table
from lrkit.experiment.model_dir import ModelDir
from lrkit.features.store import FeatureSet
from lrkit.scoring.files import CANDIDATES, HYPOTHESES, REFERENCE, REPORTS, SPEAKERS, SUBSETS

Tables = dict[str, dict[str, str] | list[str]]
"""By file name, a Kaldi table or plain lines."""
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
    ) -> Iterator["Decoding"]:
        out = out or model.path / f"decode_{features.directory.resolve().name}{suffix}"
        if (out / HYPOTHESES).exists() and not (out / "settings.json").exists():
            raise UsageError(f"{out} has a `text` that is not a decoding; choose another --out")
        with locked(out), stage_log(out / "decode.log"):
            yield cls(model, features, out)

    def update(
        self,
        read: Callable[[], Tables],
        how: Mapping[str, object],
        outputs: Sequence[str],
        language_key: str = "",
        used: Mapping[str, Path | None] = {},
    ) -> None:
        """Write the `outputs` that `read` gives, unless those there were made in the same way."""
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
            return
        tables: Tables = {**known, **read()}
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
        if features.rejected:
            log.warning("%d unusable clips have no hypothesis", len(features.rejected))
        log.info("wrote %s", out / HYPOTHESES)
