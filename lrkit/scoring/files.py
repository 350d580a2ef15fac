"""Scoring transcript files or a decoding's directory, and writing the reports."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, read_json, write_json, write_lines
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import UNFINISHED, is_own, replacing_files, written_with
from lrkit.core.plain_yaml import read_yaml
from lrkit.data.directory import Utterance, read_data_dir
from lrkit.data.tables import read_table, write_table
from lrkit.scoring import formats, sclite_reports, summary
from lrkit.scoring.align import Unit
from lrkit.scoring.alternatives import Transcript, all_text
from lrkit.scoring.formats import (
    BY_NAME,
    SAMPLED_ROWS,
    Reading,
    format_of,
    read_timed,
    read_untimed,
)
from lrkit.scoring.score import Score, score
from lrkit.scoring.significance import compare
from lrkit.text.normalize import TextSettings, is_mostly_unspaced

REFERENCE, HYPOTHESES, REPORTS = "ref", "text", "score"
SPEAKERS, SUBSETS, CANDIDATES = "utt2spk", "utt2subset", "top5"
"""The names in a decoding's directory."""
LOG = "score.log"
SETTINGS, STAMP = "settings.json", ".stamp"
FROM_DATA = SPEAKERS, REFERENCE, SUBSETS


@in_bulk()
def score_files(
    reference: Path, hypotheses: Path, unit: Unit | None = None, reading: Reading = BY_NAME
) -> Score:
    """Score by word or, if the references are Chinese or Japanese, by character.

    Tables beside a reference that is not stm name the speakers and subsets.
    """
    ref_format = reading.reference or format_of(reference)
    hyp_format = reading.hypotheses or format_of(hypotheses)
    if ref_format == "ctm" or hyp_format == "stm" or (ref_format == "stm" and hyp_format != "ctm"):
        raise UsageError(
            f"cannot score {hyp_format} ({hypotheses}) against {ref_format} ({reference}): "
            "REF is text, trn or stm, HYP is text, trn or ctm, and stm needs ctm; "
            "see --ref-format, --hyp-format"
        )
    ref: Mapping[str, Transcript]
    segments = formats.read_stm(reference, reading.markup) if ref_format == "stm" else None
    if segments is None:
        speakers, places = _table_beside(reference, SPEAKERS), {}
        ref = read_untimed(reference, reading.reference, reading.markup, speakers or ())
        subsets = {name: [of] for name, of in (_table_beside(reference, SUBSETS) or {}).items()}
    else:
        ref = {s.id: s.transcript for s in segments if s.transcript is not None}
        speakers, places = {s.id: s.speaker for s in segments}, {s.id: s.channel for s in segments}
        subsets = {s.id: s.labels for s in segments}
    if hyp_format == "ctm":
        # Beside a literal reference, a decoding's ctm must score as its text does.
        markup = "none" if ref_format == "text" else reading.markup
        hyp, confidences = read_timed(hypotheses, markup, segments)
    else:
        hyp, confidences = (
            read_untimed(hypotheses, reading.hypotheses, reading.markup, ref),
            None,
        )
    if _is_decoding(reference, hypotheses) and (dropped := sorted(hyp.keys() - ref.keys())):
        log.warning("%s: not scored, as they have no reference: %s", hypotheses, some(dropped))
        hyp = {name: hyp[name] for name in hyp if name in ref}
    texts = (t if isinstance(t, str) else "".join(all_text(t)) for t in ref.values())
    unit = unit or ("char" if is_mostly_unspaced(texts) else "word")
    candidates = _table_beside(hypotheses, CANDIDATES) if hypotheses.name == HYPOTHESES else None
    try:
        result = score(ref, hyp, unit, speakers, sort=segments is None)
    except LrkitError as error:
        raise LrkitError(f"{hypotheses} against {reference}: {error}") from None
    if not result.total.words:
        raise LrkitError(f"{reference}: no words to score; each line is an id and its words")
    if _is_punctuated(ref) and not _is_punctuated(hyp):
        log.warning("%s has punctuation and %s has none, so that counts as errors; a decoding's "
                    "`ref` is normalised", reference, hypotheses)  # fmt: skip
    if result.missing:
        log.warning(
            "%s: %d of %d utterances have no hypothesis and count as deletions",
            hypotheses, len(result.missing), len(ref),
        )  # fmt: skip
    return replace(
        result, subsets=subsets, candidates=candidates, confidences=confidences, places=places
    )


def _is_decoding(reference: Path, hypotheses: Path) -> bool:
    """Its data may have lost utterances since."""
    names = reference.name, hypotheses.name
    return names == (REFERENCE, HYPOTHESES) and hypotheses.with_name(SETTINGS).exists()


def _is_punctuated(transcripts: Mapping[str, Transcript]) -> bool:
    texts = (text for text in islice(transcripts.values(), SAMPLED_ROWS) if isinstance(text, str))
    return any(re.search(r"\w\w[,.?!](\s|$)|[，。？]", text) for text in texts)


def _table_beside(path: Path, name: str) -> dict[str, str] | None:
    return read_table(table) if (table := path.with_name(name)).exists() else None


@dataclass(frozen=True)
class Evaluation:
    """A system's score, and what is printed or written about it."""

    system: str
    score: Score
    figures: dict[str, object]
    comparison: list[str]
    seed: int


@in_bulk()
def evaluate(
    reference: Path,
    hypotheses: Path,
    unit: Unit | None = None,
    reading: Reading = BY_NAME,
    against: Path | None = None,
    seed: int = 0,
) -> Evaluation:
    """`against` is another system's hypotheses for the same references, or its decoding."""
    result = score_files(reference, hypotheses, unit, reading)
    figures, lines = summary.figures(result, seed), []
    if against:
        against = against / HYPOTHESES if against.is_dir() else against
        other = score_files(reference, against, result.unit, reading)
        comparison = compare(result.aligned, other.aligned, seed)
        lines = summary.comparison_lines(comparison, other, str(against), seed)
        about = {"system": str(against), "error_rate": other.total.error_rate}
        figures["against"] = about | comparison._asdict()
    return Evaluation(str(hypotheses), result, figures, lines, seed)


@in_bulk()
def write_reports(evaluation: Evaluation, out: Path, overwrite: bool = False) -> None:
    result, system, seed = evaluation.score, evaluation.system, evaluation.seed
    optional = {
        "result.subsets": summary.subset_lines(result, seed),
        "result.accuracy": summary.accuracy_lines(result),
        "result.against": evaluation.comparison,
    }
    with locked(out):
        with replacing_files(
            out, "score", overwrite, owned=optional, vouch=_is_earlier_report
        ) as new:
            write_lines(new / "result.sys", sclite_reports.summary(result, system))
            write_lines(new / "result.raw", sclite_reports.summary(result, system, raw=True))
            write_lines(new / "result.pra", sclite_reports.alignments(result, system))
            write_lines(new / "result.dtl", sclite_reports.details(result, system))
            write_lines(new / "result.txt", [summary.headline(result, seed)])
            for name in filter(optional.get, optional):
                write_lines(new / name, optional[name])
            write_json(new / "result.json", evaluation.figures)
        with stage_log(out / LOG):
            log.info("the reports are in %s", out)


def _is_earlier_report(path: Path) -> bool:
    """Whether version 0.4.0 wrote it."""
    return written_with(path.with_name(LOG))(path)


def find_decoding(given: Path | None, experiments: Path = Path("exp")) -> Path:
    """Check the given directory or, without one, take the newest decoding under `experiments`."""
    if given:
        if not ((given / REFERENCE).exists() or (given / SETTINGS).exists()):
            raise UsageError(f"{given} is not a decoding with references; give both REF and HYP")
        return given
    found = [path.parent for path in experiments.glob(f"**/{REFERENCE}")]
    found = [folder for folder in found if folder.suffix != ".tmp"]
    if not (found := [folder for folder in found if (folder / HYPOTHESES).exists()]):
        raise LrkitError(
            f"no decoding under {experiments}/; run `lrkit decode` (stage 6), or give REF and HYP"
        )
    newest = max(found, key=lambda folder: (folder / HYPOTHESES).stat().st_mtime_ns)
    log.info("scoring the newest decoding, %s", newest)
    return newest


def origin(decoding: Path, data: Path, rule: TextSettings) -> dict[str, object]:
    """For its settings. The relative place holds if both move, the other if the decoding does."""
    data = data.resolve()
    return {"places": [os.path.relpath(data, decoding.resolve()), str(data)], "text": rule.plain()}


def data_of(decoding: Path) -> Path | None:
    """Where its data directory is now. None if it has moved or gone."""
    settings, decoding = _settings(decoding), decoding.resolve()
    places = [decoding / place for place in settings.get("places", ())]
    if not places and (data := settings.get("data")) and (model := settings.get("model")):
        # Version 0.4.0 stored both as they were typed, in a directory that it did not note.
        if decoding.parent.name == Path(model).name:
            places.append(decoding.parent / os.path.relpath(data, model))
        places += [folder / data for folder in (*decoding.parents, Path.cwd())]
    if not (found := next((p.resolve() for p in places if (p / SPEAKERS).is_file()), None)):
        return None
    return found.relative_to(Path.cwd()) if found.is_relative_to(Path.cwd()) else found


def is_of(decoding: Path, data: Path) -> bool:
    """Also if there is no decoding yet. Data that has moved is known by its utterances."""
    if found := data_of(decoding):
        return found.samefile(data)
    stored = decoding / SPEAKERS
    return not stored.exists() or read_table(stored).keys() == read_table(data / SPEAKERS).keys()


def reference_tables(
    utterances: Sequence[Utterance], rule: TextSettings
) -> dict[str, dict[str, str]]:
    """What a decoding keeps of its data, by file name."""
    tables = {
        SPEAKERS: {u.id: u.speaker for u in utterances},
        REFERENCE: {u.id: rule.normalize(u.text) for u in utterances if u.text is not None},
        SUBSETS: {u.id: u.subset for u in utterances if u.subset},
    }
    return {name: table for name, table in tables.items() if table}


def update_references(decoding: Path, data: Path | None = None, overwrite: bool = False) -> None:
    """Make them those that its data has now. `data` says which that must be, or where it went."""
    if (decoding / UNFINISHED).exists():
        raise LrkitError(f"{decoding}: writing it was interrupted; run `lrkit decode` again")
    found = data_of(decoding)
    if data and found and data.exists() and not found.samefile(data):
        raise LrkitError(f"{decoding} is a decoding of {found}, not of {data}")
    if not (data := data or found):
        if named := _settings(decoding).get("data"):
            log.warning("its data is no longer at %s, so the references are those of the time of "
                        "decoding; say where it is with --data", named)  # fmt: skip
        return
    tables = reference_tables(read_data_dir(data), _text_rule(decoding))
    if REFERENCE not in tables:
        raise LrkitError(f"{data} has no `text`, so {decoding} has no references; give REF and HYP")
    log.info("the references are those of %s", data)
    stored = {name: read_table(p) for name in FROM_DATA if (p := decoding / name).exists()}
    if stored == tables:
        return
    read = stored.get(SPEAKERS, {}).keys() | read_table(decoding / HYPOTHESES).keys()
    if added := sorted(tables[SPEAKERS].keys() - read):
        raise LrkitError(
            f"{data} has utterances that {decoding} lacks ({some(added)}); "
            "run `lrkit extract` and `decode` (stages 2 and 6) again"
        )
    vouch = written_with(decoding / STAMP)
    with locked(decoding):
        with replacing_files(decoding, "decode", overwrite, owned=FROM_DATA, vouch=vouch) as new:
            for name, table in tables.items():
                write_table(new / name, table)
        discard_reports(decoding)


def discard_reports(decoding: Path) -> None:
    """They are out of date. Any that was edited stays."""
    for path in list((decoding / REPORTS).rglob("result.*")):
        if is_own(path, "score") or _is_earlier_report(path):
            path.unlink()


def _settings(decoding: Path) -> dict[str, Any]:
    """A keyword test of version 0.4.0 names its model and data among its results."""
    paths = (path for name in (SETTINGS, "result.json") if (path := decoding / name).is_file())
    settings = next(map(read_json, paths), None)
    return settings if isinstance(settings, dict) else {}


def _text_rule(decoding: Path) -> TextSettings:
    """Version 0.4.0 left it in the model's config."""
    if "text" in (settings := _settings(decoding)):
        return TextSettings.parse(settings["text"], decoding / SETTINGS)
    for model in decoding.resolve().parent, Path(settings.get("model", decoding)):
        if (config := model / "config.yaml").is_file():
            return TextSettings.parse(read_yaml(config).get("text", {}), config)
    return TextSettings()
