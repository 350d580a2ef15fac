"""A score in a few lines, around Kaldi's %WER line, and as figures for JSON."""

from lrkit.scoring.score import RANKED, Score, percent
from lrkit.scoring.significance import Comparison
from lrkit.scoring.speaker_table import summary

SHOWN_SPEAKERS = 40
SIGNIFICANCE_LEVEL = 0.05


def headline(score: Score, seed: int = 0) -> str:
    """Kaldi's line, and the interval after it."""
    total, (low, high) = score.total, score.interval(seed)
    return (
        f"%{'WER' if score.unit == 'word' else 'CER'} {total.error_rate:.2f} "
        f"[ {total.errors} / {total.words}, {total.insertions} ins, {total.deletions} del, "
        f"{total.substitutions} sub ] 95% interval {low:.2f} to {high:.2f}"
    )


def subset_lines(score: Score, seed: int = 0) -> list[str]:
    return [f"{name} {headline(subset, seed)}" for name, subset in score.by_subset.items()]


def accuracy_lines(score: Score) -> list[str]:
    """Of a word classifier."""
    clips = len(score.sentences)
    return [
        f"%ACC top-{top} {percent(right, clips):.2f} [ {right} / {clips} ]"
        for top, right in _right_by_rank(score).items()
    ]


def _right_by_rank(score: Score) -> dict[int, int]:
    return {} if score.candidates is None else {top: score.among_best(top) for top in (1, RANKED)}


def comparison_lines(comparison: Comparison, other: Score, name: str, seed: int = 0) -> list[str]:
    difference, (low, high), segments, z, p = comparison
    if z is None or p is None:
        verdict = "no test, as the difference does not vary between them"
    elif p < SIGNIFICANCE_LEVEL:
        verdict = f"z = {z:.2f}, p = {p:.2g}: significantly {'better' if z < 0 else 'worse'}"
    else:
        verdict = f"z = {z:.2f}, p = {p:.2g}: no significant difference"
    return [
        f"against {name} {headline(other, seed)}",
        f"difference {difference:+.2f}, 95% interval {low:+.2f} to {high:+.2f}",
        f"matched pairs in {segments} segments: {verdict}",
    ]


def overview(score: Score, system: str, seed: int = 0) -> list[str]:
    """For a terminal, where a row for each of many speakers would bury the result."""
    table = summary(score, system, by_speaker=len(score.by_speaker) <= SHOWN_SPEAKERS)
    lines = "\n".join(line.rstrip() for line in table).lstrip("\n").split("\n")
    return [*lines, "", headline(score, seed), *subset_lines(score, seed), *accuracy_lines(score)]


def figures(score: Score, seed: int = 0) -> dict[str, object]:
    subsets = {name: figures(subset, seed) for name, subset in score.by_subset.items()}
    clips = len(score.sentences)
    return {
        "unit": score.unit,
        **score.total._asdict(),
        "error_rate": score.total.error_rate,
        "interval": score.interval(seed),
        "bleu": score.bleu,
        "missing": len(score.missing),
        **{f"top{top}": percent(right, clips) for top, right in _right_by_rank(score).items()},
        **({} if score.confidences is None else {"nce": score.cross_entropy()}),
        **({"subsets": subsets} if subsets else {}),
    }
