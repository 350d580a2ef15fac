"""Scoring transcript files, and writing the reports."""

from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked, write_json, write_lines
from lrkit.core.log import log, stage_log
from lrkit.data.tables import read_table
from lrkit.scoring import reports
from lrkit.scoring.score import Score, Unit, score

REFERENCE, HYPOTHESES, REPORTS = "ref", "text", "score"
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


def score_files(reference: Path, hypotheses: Path, unit: Unit = "word") -> Score:
    """Score two Kaldi `text` files. An utt2spk beside the reference names the speakers."""
    speakers = reference.with_name("utt2spk")
    said, heard = read_table(reference), read_table(hypotheses)
    try:
        result = score(said, heard, unit, read_table(speakers) if speakers.exists() else None)
    except LrkitError as error:
        raise LrkitError(f"{hypotheses} against {reference}: {error}") from None
    if not result.total.words:
        raise LrkitError(f"{reference}: no words to score; each line is an id and its words")
    if result.missing:
        log.warning(
            "%s: %d of %d utterances have no hypothesis and count as deletions",
            hypotheses, len(result.missing), len(said),
        )  # fmt: skip
    return result


def figures(result: Score, seed: int = 0) -> dict[str, object]:
    return {
        "unit": result.unit,
        **result.total._asdict(),
        "error_rate": result.total.error_rate,
        "interval": result.interval(seed),
        "bleu": result.bleu,
        "missing": len(result.missing),
    }


def write_reports(result: Score, system: str, out: Path, seed: int = 0) -> None:
    with locked(out), stage_log(out / "score.log"):
        write_lines(out / "result.sys", reports.summary(result, system))
        write_lines(out / "result.raw", reports.summary(result, system, raw=True))
        write_lines(out / "result.pra", reports.alignments(result, system))
        write_lines(out / "result.dtl", reports.details(result, system))
        write_lines(out / "result.txt", [reports.headline(result, seed)])
        write_json(out / "result.json", figures(result, seed))
        log.info("the reports are in %s", out)
