"""Stage 6: transcripts for every utterance of a data directory."""

from collections.abc import Mapping
from pathlib import Path

from lrkit.core.log import log
from lrkit.inference.conditions import AS_RECORDED, Conditions
from lrkit.inference.decoding_dir import Decoding, Tables
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.inference.setups import Choice, StoredSetups
from lrkit.scoring.files import HYPOTHESES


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
    if changes.get("method") == "greedy":
        lm = lm or "none"
    language, settings = StoredSetups(model.files).choose(lm, grammar)
    settings = settings.replace(**changes)

    def read() -> Tables:
        searcher = Searcher(model, language)
        searcher.check(settings)
        encodings = model.encode_all(features, "decoding", conditions)
        return {
            HYPOTHESES: {name: searcher.best_text(heard, settings) for name, heard in encodings}
        }

    with Decoding.open(model.files, features, out, conditions.suffix) as decoding:
        log.info("decoding %s with %s, %s", features.directory, language, settings)
        how = settings.plain() | conditions.plain() | {"tta": model.tta.plain()}
        decoding.update(read, how, language.key, {"lm": language.lm, "grammar": language.grammar})
    return decoding.path
