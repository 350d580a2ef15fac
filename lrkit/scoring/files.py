"""Scoring transcript files, and writing the reports."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked, write_json, write_lines
from lrkit.core.log import log, stage_log
from lrkit.data.tables import read_table
from lrkit.scoring import dtl, pra, reports, speaker_table, timed
from lrkit.scoring.formats import BY_NAME, Reading, format_of, read_timed, read_untimed
from lrkit.scoring.markup import Transcript, all_text
from lrkit.scoring.score import Score, score
from lrkit.scoring.significance import compare
from lrkit.scoring.units import Unit
from lrkit.text.words import is_mostly_unspaced

REFERENCE, HYPOTHESES, REPORTS = "ref", "text", "score"
SPEAKERS, SUBSETS, CANDIDATES = "utt2spk", "utt2subset", "top5"
"""The names in a decoding's directory."""


def find_decoding(given: Path | None, experiments: Path = Path("exp")) -> Path:
    """Check the given directory or, without one, take the newest decoding under `experiments`."""
    if given:
        if not (given / REFERENCE).exists():
            raise UsageError(f"{given} is not a decoding with references; give both REF and HYP")
        return given
    found = [path.parent for path in experiments.glob(f"**/{REFERENCE}")]
    if not (found := [folder for folder in found if (folder / HYPOTHESES).exists()]):
        raise LrkitError(
            f"no decoding under {experiments}/; run `lrkit decode` (stage 6), or give REF and HYP"
        )
    newest = max(found, key=lambda folder: (folder / HYPOTHESES).stat().st_mtime_ns)
    log.info("scoring the newest decoding, %s", newest)
    return newest


@in_bulk()
def score_files(
    reference: Path, hypotheses: Path, unit: Unit | None = None, reading: Reading = BY_NAME
) -> Score:
    """Score by word or, if the references are Chinese or Japanese, by character.

    Tables beside a reference that is not stm name the speakers and subsets.
    """
    said_as = reading.reference or format_of(reference)
    heard_as = reading.hypotheses or format_of(hypotheses)
    if said_as == "ctm" or heard_as == "stm" or (said_as == "stm" and heard_as != "ctm"):
        raise UsageError(
            f"cannot score {heard_as} ({hypotheses}) against {said_as} ({reference}): REF is text, "
            "trn or stm, HYP is text, trn or ctm, and stm needs ctm; see --ref-format, --hyp-format"
        )
    said: Mapping[str, Transcript]
    segments = timed.read_stm(reference, reading.markup) if said_as == "stm" else None
    if segments is None:
        said = read_untimed(reference, said_as, reading.markup)
        speakers, places = _table_beside(reference, SPEAKERS), {}
        subsets = {name: [of] for name, of in (_table_beside(reference, SUBSETS) or {}).items()}
    else:
        said = {s.id: s.transcript for s in segments if s.transcript is not None}
        speakers, places = {s.id: s.speaker for s in segments}, {s.id: s.channel for s in segments}
        subsets = {s.id: s.labels for s in segments}
    if heard_as == "ctm":
        # Beside a literal reference, a decoding's ctm must score as its text does.
        markup = "none" if said_as == "text" else reading.markup
        heard, confidences = read_timed(hypotheses, markup, segments)
    else:
        heard, confidences = read_untimed(hypotheses, heard_as, reading.markup), None
    texts = (t if isinstance(t, str) else "".join(all_text(t)) for t in said.values())
    unit = unit or ("char" if is_mostly_unspaced(texts) else "word")
    candidates = _table_beside(hypotheses, CANDIDATES) if hypotheses.name == HYPOTHESES else None
    try:
        result = score(said, heard, unit, speakers, sort=segments is None)
    except LrkitError as error:
        raise LrkitError(f"{hypotheses} against {reference}: {error}") from None
    if not result.total.words:
        raise LrkitError(f"{reference}: no words to score; each line is an id and its words")
    if result.missing:
        log.warning(
            "%s: %d of %d utterances have no hypothesis and count as deletions",
            hypotheses, len(result.missing), len(said),
        )  # fmt: skip
    return replace(
        result, subsets=subsets, candidates=candidates, confidences=confidences, places=places
    )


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
    figures, lines = reports.figures(result, seed), []
    if against:
        against = against / HYPOTHESES if against.is_dir() else against
        other = score_files(reference, against, result.unit, reading)
        comparison = compare(result.aligned, other.aligned, seed)
        lines = reports.comparison_lines(comparison, other, str(against), seed)
        about = {"system": str(against), "error_rate": other.total.error_rate}
        figures["against"] = about | comparison._asdict()
    return Evaluation(str(hypotheses), result, figures, lines, seed)


@in_bulk()
def write_reports(evaluation: Evaluation, out: Path) -> None:
    result, system, seed = evaluation.score, evaluation.system, evaluation.seed
    with locked(out), stage_log(out / "score.log"):
        write_lines(out / "result.sys", speaker_table.summary(result, system))
        write_lines(out / "result.raw", speaker_table.summary(result, system, raw=True))
        write_lines(out / "result.pra", pra.alignments(result, system))
        write_lines(out / "result.dtl", dtl.details(result, system))
        write_lines(out / "result.txt", [reports.headline(result, seed)])
        for name, lines in (
            ("result.subsets", reports.subset_lines(result, seed)),
            ("result.accuracy", reports.accuracy_lines(result)),
            ("result.against", evaluation.comparison),
        ):
            if lines:
                write_lines(out / name, lines)
            else:
                (out / name).unlink(missing_ok=True)
        write_json(out / "result.json", evaluation.figures)
        log.info("the reports are in %s", out)
