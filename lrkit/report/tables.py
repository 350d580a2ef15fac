"""Tables of several models' test results, in Markdown."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lrkit.core.files import read_lines
from lrkit.decoding.conditions import AS_RECORDED, Conditions
from lrkit.decoding.decode import decode
from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import ModelDir
from lrkit.media.distortions import DISTORTIONS
from lrkit.scoring.files import HYPOTHESES, REFERENCE, score_files
from lrkit.scoring.score import Score, Unit

RECIPE_CALLS = "log/recipe_calls"
"""In a model's directory: the seconds and the command line of each call of a recipe."""
MODALITY_NAMES = {"video": "lips", "audio": "audio", "av": "both"}


def systems_table(models: Sequence[Path], device: str = "auto") -> str:
    """With each model's default set-up. What is not decoded yet is decoded."""
    rows = []
    for path in models:
        model, decoding = ModelDir(path), decode(path, device=device)
        words, characters = _score(decoding), _score(decoding, "char")
        rows.append([
            literal(path.resolve().name), _with_interval(words), _with_interval(characters),
            f"{words.bleu:.1f}", f"{model.parameters:,}", _auxiliary_targets(model.config),
            *_time_and_commands(path / RECIPE_CALLS),
        ])  # fmt: skip
    header = "Model", "WER %", "CER %", "BLEU", "Parameters", "Auxiliary targets", "Time", "Command"
    return table(header, rows)


def noise_table(models: Sequence[Path], snrs: Sequence[float], device: str = "auto") -> str:
    """WER on clean audio and in babble. What is not decoded yet is decoded."""
    columns = [
        AS_RECORDED,
        *(Conditions.parse({"noise": "babble", "snr": x}, "--snr") for x in snrs),
    ]
    rows = []
    for path in models:
        model = ModelDir(path).config.model
        tested = columns if "audio" in model.modalities else [AS_RECORDED] * len(columns)
        cells = {
            conditions: _with_interval(_score(decode(path, device=device, conditions=conditions)))
            for conditions in dict.fromkeys(tested)
        }
        names = literal(path.resolve().name), MODALITY_NAMES[model.modality]
        rows.append([*names, *(cells[conditions] for conditions in tested)])
    return table(["Model", "Modality", "Clean", *(f"Babble at {x:g} dB" for x in snrs)], rows)


def distortion_table(models: Sequence[Path], device: str = "auto") -> str:
    """WER on the videos as they are and distorted. What is not decoded yet is decoded."""
    rows = []
    for name in None, *DISTORTIONS:
        decodings = (decode(p, device=device, conditions=Conditions(distort=name)) for p in models)
        cells = [_with_interval(_score(decoding)) for decoding in decodings]
        rows.append([literal(name) if name else "As recorded", *cells])
    return table(["Video", *(literal(path.resolve().name) for path in models)], rows)


def _score(decoding: Path, unit: Unit = "word") -> Score:
    return score_files(decoding / REFERENCE, decoding / HYPOTHESES, unit)


def _with_interval(result: Score) -> str:
    return "{:.2f} ({:.1f}–{:.1f})".format(result.total.error_rate, *result.interval())


def _auxiliary_targets(config: Config) -> str:
    loss = config.train.loss
    used = {
        "word states": config.model.word_states,
        "audio": loss.sound,
        "intermediate CTC": loss.intermediate_ctc,
    }
    return ", ".join(name for name in used if used[name]) or "none"


def _time_and_commands(path: Path) -> tuple[str, str]:
    lines = [line for _, line in read_lines(path)] if path.exists() else []
    calls = [found.groups() for line in lines if (found := re.fullmatch(r"(\d+)\t(.*)", line))]
    if not calls:
        return "", ""
    minutes, seconds = divmod(sum(int(seconds) for seconds, _ in calls), 60)
    commands = dict.fromkeys(command for _, command in calls)
    return f"{minutes}:{seconds:02}", "; ".join(map(literal, commands))


def literal(text: str) -> str:
    """A code span, in which nothing is markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    text = " ".join(text.replace("|", r"\|").split())
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
