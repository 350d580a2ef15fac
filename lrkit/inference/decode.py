"""Stage 6: transcripts for every utterance of a data directory."""

from collections.abc import Mapping
from pathlib import Path

from lrkit.core.errors import UsageError
from lrkit.core.files import locked, write_json
from lrkit.core.fingerprint import Stamp, fingerprint
from lrkit.core.log import log, stage_log
from lrkit.data.tables import write_table
from lrkit.inference.conditions import AS_RECORDED, Conditions
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.inference.setups import Choice, StoredSetups
from lrkit.scoring.files import HYPOTHESES, REFERENCE, REPORTS


def decode(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    lm: Choice = None,
    grammar: Choice = None,
    device: str = "auto",
    changes: Mapping[str, object] = {},
    conditions: Conditions = AS_RECORDED,
    tta: int | None = None,
) -> Path:
    """Write the hypotheses as `text`, and the references as `ref`. Returns their directory."""
    model = TrainedRecognizer(model_dir, device, tta)
    features = model.held_out_data(data, "test", conditions)
    out = out or model_dir / f"decode_{features.directory.resolve().name}{conditions.suffix}"
    if (out / HYPOTHESES).exists() and not (out / "settings.json").exists():
        raise UsageError(f"{out} has a `text` that is not a decoding; choose another --out")
    if changes.get("method") == "greedy":
        lm = lm or "none"
    language, settings = StoredSetups(model.files).choose(lm, grammar)
    settings = settings.replace(**changes)
    with locked(out), stage_log(out / "decode.log"):
        log.info("decoding %s with %s, %s", features.directory, language, settings)
        references = features.references(model.config.text)
        speakers = {utterance.id: utterance.speaker for utterance in features.utterances}
        how = settings.plain() | conditions.plain() | {"tta": model.tta.plain()}
        inputs = fingerprint(
            model.files.fingerprint, features.fingerprint, language.key, how, speakers
        )
        outputs = [out / name for name in (HYPOTHESES, "utt2spk", *[REFERENCE] * bool(references))]
        stamp = Stamp(out / ".stamp", inputs, outputs)
        if stamp.is_current():
            (out / HYPOTHESES).touch()  # `lrkit score` takes the newest
            log.info("%s is up to date", out / HYPOTHESES)
            return out
        searcher = Searcher(model, language)
        searcher.check(settings)
        texts = {
            name: searcher.best_text(encoding, settings)
            for name, encoding in model.encode_all(features, "decoding", conditions)
        }
        for stale in (out / HYPOTHESES, out / REFERENCE, *(out / REPORTS).rglob("result.*")):
            stale.unlink(missing_ok=True)
        used = {
            "model": model_dir,
            "data": features.directory,
            "lm": language.lm,
            "grammar": language.grammar,
        }
        described = {name: path and str(path) for name, path in used.items()}
        write_json(out / "settings.json", described | how)
        write_table(out / "utt2spk", speakers)
        if references:
            write_table(out / REFERENCE, references)
        write_table(out / HYPOTHESES, texts)
        stamp.record()
        if features.rejected:
            log.warning("%d unusable clips have no hypothesis", len(features.rejected))
        log.info("wrote %s", out / HYPOTHESES)
    return out
