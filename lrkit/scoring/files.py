"""Scoring transcript files, and writing the reports."""

from dataclasses import replace
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked, write_json, write_lines
from lrkit.core.log import log, stage_log
from lrkit.data.tables import read_table
from lrkit.scoring import reports
from lrkit.scoring.score import RANKED, Score, Unit, percent, score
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


def score_files(reference: Path, hypotheses: Path, unit: Unit | None = None) -> Score:
    """Score two Kaldi `text` files: by word or, if they are Chinese or Japanese, by character.

    Tables beside the reference name the speakers and subsets.
    """
    said, heard = read_table(reference), read_table(hypotheses)
    unit = unit or ("char" if is_mostly_unspaced(said.values()) else "word")
    speakers, subsets = (_table_beside(reference, name) for name in (SPEAKERS, SUBSETS))
    candidates = _table_beside(hypotheses, CANDIDATES) if hypotheses.name == HYPOTHESES else None
    try:
        result = score(said, heard, unit, speakers)
    except LrkitError as error:
        raise LrkitError(f"{hypotheses} against {reference}: {error}") from None
    if not result.total.words:
        raise LrkitError(f"{reference}: no words to score; each line is an id and its words")
    if result.missing:
        log.warning(
            "%s: %d of %d utterances have no hypothesis and count as deletions",
            hypotheses, len(result.missing), len(said),
        )  # fmt: skip
    return replace(result, subsets=subsets or {}, candidates=candidates)


def _table_beside(path: Path, name: str) -> dict[str, str] | None:
    return read_table(table) if (table := path.with_name(name)).exists() else None


def figures(result: Score, seed: int = 0) -> dict[str, object]:
    tops = () if result.candidates is None else (1, RANKED)
    subsets = {name: figures(subset, seed) for name, subset in result.by_subset.items()}
    return {
        "unit": result.unit,
        **result.total._asdict(),
        "error_rate": result.total.error_rate,
        "interval": result.interval(seed),
        "bleu": result.bleu,
        "missing": len(result.missing),
        **{f"top{top}": percent(result.among_best(top), len(result.sentences)) for top in tops},
        **({"subsets": subsets} if subsets else {}),
    }


def write_reports(result: Score, system: str, out: Path, seed: int = 0) -> None:
    with locked(out), stage_log(out / "score.log"):
        write_lines(out / "result.sys", reports.summary(result, system))
        write_lines(out / "result.raw", reports.summary(result, system, raw=True))
        write_lines(out / "result.pra", reports.alignments(result, system))
        write_lines(out / "result.dtl", reports.details(result, system))
        write_lines(out / "result.txt", [reports.headline(result, seed)])
        for name, lines in (
            ("result.subsets", reports.subset_lines(result, seed)),
            ("result.accuracy", reports.accuracy_lines(result)),
        ):
            if lines:
                write_lines(out / name, lines)
            else:
                (out / name).unlink(missing_ok=True)
        write_json(out / "result.json", figures(result, seed))
        log.info("the reports are in %s", out)
