"""Scoring transcript files, and writing the reports."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from lrkit.core.bulk import in_bulk
from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, write_json, write_lines
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import replacing_files, written_with
from lrkit.data.tables import read_table
from lrkit.scoring import dtl, pra, reports, speaker_table, timed
from lrkit.scoring.formats import (
    BY_NAME,
    SAMPLED_ROWS,
    Reading,
    format_of,
    read_timed,
    read_untimed,
)
from lrkit.scoring.markup import Transcript, all_text
from lrkit.scoring.score import Score, score
from lrkit.scoring.significance import compare
from lrkit.scoring.units import Unit
from lrkit.text.words import is_mostly_unspaced

REFERENCE, HYPOTHESES, REPORTS = "ref", "text", "score"
SPEAKERS, SUBSETS, CANDIDATES = "utt2spk", "utt2subset", "top5"
"""The names in a decoding's directory."""
LOG = "score.log"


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
        speakers, places = _table_beside(reference, SPEAKERS), {}
        said = read_untimed(reference, reading.reference, reading.markup, speakers or ())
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
        heard, confidences = (
            read_untimed(hypotheses, reading.hypotheses, reading.markup, said),
            None,
        )
    if _is_decoding(reference, hypotheses) and (dropped := sorted(heard.keys() - said.keys())):
        log.warning("%s: not scored, as they have no reference: %s", hypotheses, some(dropped))
        heard = {name: heard[name] for name in heard if name in said}
    texts = (t if isinstance(t, str) else "".join(all_text(t)) for t in said.values())
    unit = unit or ("char" if is_mostly_unspaced(texts) else "word")
    candidates = _table_beside(hypotheses, CANDIDATES) if hypotheses.name == HYPOTHESES else None
    try:
        result = score(said, heard, unit, speakers, sort=segments is None)
    except LrkitError as error:
        raise LrkitError(f"{hypotheses} against {reference}: {error}") from None
    if not result.total.words:
        raise LrkitError(f"{reference}: no words to score; each line is an id and its words")
    if _is_punctuated(said) and not _is_punctuated(heard):
        log.warning("%s has punctuation and %s has none, so that counts as errors; a decoding's "
                    "`ref` is normalised", reference, hypotheses)  # fmt: skip
    if result.missing:
        log.warning(
            "%s: %d of %d utterances have no hypothesis and count as deletions",
            hypotheses, len(result.missing), len(said),
        )  # fmt: skip
    return replace(
        result, subsets=subsets, candidates=candidates, confidences=confidences, places=places
    )


def _is_decoding(reference: Path, hypotheses: Path) -> bool:
    """Its data may have lost utterances since."""
    names = reference.name, hypotheses.name
    return names == (REFERENCE, HYPOTHESES) and hypotheses.with_name("settings.json").exists()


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
def write_reports(evaluation: Evaluation, out: Path, overwrite: bool = False) -> None:
    result, system, seed = evaluation.score, evaluation.system, evaluation.seed
    optional = {
        "result.subsets": reports.subset_lines(result, seed),
        "result.accuracy": reports.accuracy_lines(result),
        "result.against": evaluation.comparison,
    }
    with locked(out):
        with replacing_files(
            out, "score", overwrite, owned=optional, vouch=is_earlier_report
        ) as new:
            write_lines(new / "result.sys", speaker_table.summary(result, system))
            write_lines(new / "result.raw", speaker_table.summary(result, system, raw=True))
            write_lines(new / "result.pra", pra.alignments(result, system))
            write_lines(new / "result.dtl", dtl.details(result, system))
            write_lines(new / "result.txt", [reports.headline(result, seed)])
            for name in filter(optional.get, optional):
                write_lines(new / name, optional[name])
            write_json(new / "result.json", evaluation.figures)
        with stage_log(out / LOG):
            log.info("the reports are in %s", out)


def is_earlier_report(path: Path) -> bool:
    """Whether version 0.4.0 wrote it."""
    return written_with(path.with_name(LOG))(path)
