"""One self-contained HTML page about a recogniser."""

from pathlib import Path
from typing import Any

import jinja2

from lrkit.core.errors import UsageError
from lrkit.core.files import read_json, read_text
from lrkit.core.log import log, stage_log
from lrkit.core.outputs import replacing, require_replaceable, written_with
from lrkit.data.directory import Utterance
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.decoding.searcher import Searcher
from lrkit.decoding.setups import Choice, StoredSetups
from lrkit.report import plots
from lrkit.report.analysis import Analysis, by_length, explain
from lrkit.scoring.score import Score, Sentence, score
from lrkit.training.monitor import draw_curves

WORST, EXPLAINED, PLOTTED_WORDS, LISTED_WORDS = 10, 3, 60, 500


def write_report(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    lm: Choice = None,
    grammar: Choice = None,
    sample: int = 200,
    device: str = "auto",
    overwrite: bool = False,
) -> Path:
    out = out or model_dir / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out {out}: the report is one file, whose name ends in .html")
    log_file = model_dir / "log" / "report.log"
    logged = log_file.exists() and read_text(log_file).endswith(f" wrote {out}\n")
    vouch = written_with(log_file) if logged else None
    require_replaceable([out], "report", overwrite, vouch)
    model = TrainedRecognizer(model_dir, device)
    features = model.held_out_data(data, "test")
    features.require_transcripts()
    language, settings = StoredSetups(model.files).choose(lm, grammar)
    searcher = Searcher(model, language)
    searcher.check(settings)
    with stage_log(log_file), plots.drawing():
        log.info("analysing %s with %s, %s", features.directory, language, settings)
        analysis = Analysis(model, searcher, settings, features, sample)
        texts = analysis.decode(analysis.references)
        result = score(analysis.references, texts)
        content = {
            "name": model_dir.resolve().name,
            "data": features.directory.resolve().name,
            "model": model,
            "settings": settings,
            "language": language,
            "result": result,
            "characters": score(analysis.references, texts, "char"),
            "curves": _curves(model_dir / "history.json"),
            "sample": len(analysis.sample),
        }
        content |= _sweeps(analysis, result) | _words(result) | _utterances(analysis, result, texts)
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        with replacing(out, "report", overwrite, vouch) as temporary:
            temporary.write_bytes(templates.get_template("page.html").render(content).encode())
        log.info("wrote %s", out)
    return out


def _curves(history: Path) -> str | None:
    return plots.as_uri(draw_curves(read_json(history))) if history.exists() else None


def _sweeps(analysis: Analysis, result: Score) -> dict[str, str | None]:
    beams, noises, shifts = analysis.by_beam(), analysis.by_snr(), analysis.by_shift()
    return {
        "by_length": plots.error_bars(by_length(result)),
        "by_beam": plots.error_curves(beams, "beam width", doubling=True) if beams else None,
        "by_snr": plots.error_curves(noises, "signal-to-noise ratio (dB)") if noises else None,
        "by_shift": plots.error_curves(shifts, "frames the video is late") if shifts else None,
    }


def _words(result: Score) -> dict[str, Any]:
    ranked = sorted(result.by_word().items(), key=lambda item: (-item[1].said, item[0]))
    plotted = plots.precision_and_recall(dict(ranked[:PLOTTED_WORDS]))
    return {"words": ranked[:LISTED_WORDS], "word_count": len(ranked), "by_word": plotted}


def _utterances(analysis: Analysis, result: Score, texts: dict[str, str]) -> dict[str, Any]:
    features = analysis.features
    utterances = {utterance.id: utterance for utterance in features.utterances}
    ranked = sorted(
        result.sentences, key=lambda s: (-s.errors / max(len(s.reference), 1), -s.errors)
    )

    def card(sentence: Sentence) -> dict[str, Any]:
        utterance, strip = utterances[sentence.id], None
        if "video" in features.modalities(utterance) and not features.imported:
            strip = plots.mouth_strip(features.video(utterance), utterance)
        return {"sentence": sentence, "strip": strip, "cause": features.rejected.get(sentence.id)}

    read = [sentence for sentence in ranked if texts.get(sentence.id)]
    spread = dict.fromkeys(n * (len(read) - 1) // (EXPLAINED - 1) for n in range(EXPLAINED))
    chosen = [read[-1 - place] for place in spread] if read else []
    return {
        "worst": [card(sentence) for sentence in ranked[:WORST] if sentence.errors],
        "explained": [
            {"sentence": s} | _explanation(analysis, utterances[s.id], texts[s.id]) for s in chosen
        ],
    }


def _explanation(analysis: Analysis, utterance: Utterance, text: str) -> dict[str, Any]:
    clip, frames = analysis.features.clip(utterance), analysis.features.frames(utterance)
    found, strip = explain(analysis.model, clip, text), None
    drawn = {
        title: plots.alignment(weights, found.tokens, frames, title)
        for title, weights in found.alignments.items()
    }
    if found.saliency is not None:
        strip = plots.mouth_strip(clip["video"], utterance, found.saliency)
        shares = found.saliency.sum((1, 2)) / max(found.saliency.sum(), 1e-12)
        drawn["Saliency over time"] = plots.over_time(shares, "Each frame's share of the saliency")
    if found.time_weights is not None:
        drawn["Time weights"] = plots.over_time(found.time_weights, "Temporal attention, by branch")
    if found.channel_weights is not None:
        drawn["Channel weights"] = plots.over_channels(found.channel_weights)
    return {"strip": strip, "plots": drawn}
