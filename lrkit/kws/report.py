"""The tables and the trade-off plot of a keyword test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lrkit.core.outputs import Vouch, replacing
from lrkit.kws.evaluate import COMMAND, Evaluation, is_earlier_result
from lrkit.report.plots import drawing
from lrkit.report.tables import literal, table

COLUMNS = {
    "Misses at 5% FA": "misses_at_5", "at 1%": "misses_at_1",
    "FA at 5% misses": "false_alarms_at_5", "at 1% ": "false_alarms_at_1",
    "Top-1": "top_1", "Top-2": "top_2", "Top-4": "top_4", "Top-8": "top_8",
    "mAP": "map", "Position": "position",
}  # fmt: skip
TICKS = (0.01, 0.1, 1, 2, 5, 10, 20, 40, 60, 80)


def write_reports(
    evaluations: Sequence[Evaluation], plot: Path | None = None, overwrite: bool = False
) -> str:
    """Each gets a report and a plot, and `plot` shows them all. Returns what is to be printed."""
    for evaluation in evaluations:
        text = evaluation.directory / "result.md"
        with replacing(text, COMMAND, overwrite, is_earlier_result) as temporary:
            temporary.write_bytes(f"{_report(evaluation)}\n".encode())
        _draw([evaluation], text.with_name("trade_off.png"), overwrite, is_earlier_result)
    if plot:
        _draw(evaluations, plot, overwrite)
    if len(evaluations) == 1:
        return _report(evaluations[0])
    rows = {literal(evaluation.name): evaluation.figures for evaluation in evaluations}
    return f"{_heading(evaluations[0].figures)}\n\n{_table('Model', rows)}"


def _report(evaluation: Evaluation) -> str:
    figures = evaluation.figures
    search, trained = figures["search"], figures["trained_keywords"]
    notes = [
        _heading(figures),
        f"{trained or 'None'} of them were training keywords." * (trained is not None),
        f"At the search's threshold of {search['threshold']:.4g}, {search['found']} are found, "
        f"with {search['false_alarms']} false alarms.",
        "Position needs word times, which `lrkit align` can write, and a model that tells when."
        * (figures["position"] is None),
    ]
    parts = [" ".join(filter(None, notes)), _table("Model", {literal(evaluation.name): figures})]
    for title, groups in ("Phonemes", figures["by_phonemes"]), ("View", figures["by_view"]):
        if groups:
            parts.append(_table(title, {literal(name): groups[name] for name in groups}))
    return "\n\n".join(parts)


def _heading(figures: Mapping[str, Any]) -> str:
    return (
        f"{literal(figures['data'])} has {figures['true_pairs']} true pairs of its "
        f"{figures['clips']} clips and {figures['keywords']} keywords."
    )


def _table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    def cells(figures: Mapping[str, Any]) -> list[str]:
        error = "{:.2f} ({:.1f}–{:.1f})".format(figures["eer"], *figures["eer_interval"])
        return [
            error,
            *("" if figures[k] is None else f"{figures[k]:.1f}" for k in COLUMNS.values()),
        ]

    header = [title, "EER %", *map(str.strip, COLUMNS)]
    return table(header, ([name, *cells(figures)] for name, figures in rows.items()))


def _draw(
    evaluations: Sequence[Evaluation], path: Path, overwrite: bool, vouch: Vouch | None = None
) -> None:
    """Misses against false alarms, on the usual normal-deviate scales."""
    deviates = np.vectorize(lambda percent: NormalDist().inv_cdf(percent / 100))
    with drawing():
        figure = Figure(figsize=(5.6, 5.4), layout="constrained")
        axes, limits = figure.subplots(), deviates([TICKS[0], 90])
        for name, _, figures, (_, alarms, misses) in evaluations:
            steps = np.flatnonzero(np.diff(misses))
            corners = np.unique([0, *steps, *(steps + 1), len(misses) - 1])
            points = (deviates((100 * rate[corners]).clip(1e-3, 99)) for rate in (alarms, misses))
            axes.plot(*points, label=f" {name}: EER {figures['eer']:.2f}%")
        axes.plot(limits, limits, color="grey", linewidth=0.5)
        axes.set(xlabel="False alarms (%)", ylabel="Misses (%)", xlim=limits, ylim=limits)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_ticks(deviates(TICKS), [f"{tick:g}" for tick in TICKS])
        axes.grid(alpha=0.3)
        axes.legend(loc="upper right")
        with replacing(path, COMMAND, overwrite, vouch) as temporary:
            figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=120)
