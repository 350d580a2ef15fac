"""`lrkit import auto-avsr`: a checkpoint of Auto-AVSR (Ma et al., 2023) as a model directory."""

from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked
from lrkit.core.log import log
from lrkit.core.settings import merge
from lrkit.experiment.config import Config, load_config
from lrkit.experiment.model_dir import Card, ModelDir, build_network
from lrkit.experiment.weights import Uninitialised, count_parameters, load_into
from lrkit.inference.auto_avsr_units import EXPECTED, read_tokenizer, text_rule
from lrkit.inference.auto_avsr_weights import Checkpoint
from lrkit.models.recognizer import Ensemble
from lrkit.text.tokens import Tokenizer


def import_auto_avsr(
    checkpoint: Path, units: Path, out: Path, *, pieces: Path | None = None, overwrite: bool = False
) -> None:
    model = ModelDir(out)
    if out.is_file():
        raise UsageError(f"{out} is a file; --out names the model's directory")
    if model.started and not overwrite:
        raise UsageError(f"{out} holds a model; choose another --out, or give --overwrite")
    tokenizer, saved = read_tokenizer(units, pieces), Checkpoint(checkpoint)
    if saved.outputs != len(tokenizer):
        raise LrkitError(
            f"{units}: it has {len(tokenizer) - 2} units, and {checkpoint} was trained with "
            f"{saved.outputs - 2}; {EXPECTED}"
        )
    config = _config(saved, tokenizer)
    with Uninitialised():
        network = build_network("recognizer", config, tokenizer)
    assert isinstance(network, Ensemble)
    recognizer = network.recognizers[0]
    load_into(recognizer, saved.take(recognizer.state_dict()), checkpoint)
    with locked(out):
        new = model.replacement if model.started and model.finished else model
        new.begin(Card(kind="recognizer", inputs={}), config, tokenizer, clips=())
        new.finish(network, {"imported": "auto-avsr", "checkpoint": checkpoint.name})
        if new is not model:
            model.install_replacement()
    log.info("%s: a recogniser of %s parameters", out, f"{count_parameters(network):,}")


def _config(saved: Checkpoint, tokenizer: Tokenizer) -> Config:
    changes = {
        "crop": {"mode": "track", "anchor": "mean_face"},
        "text": text_rule(tokenizer).plain(),
        "tokens": {"size": len(tokenizer)},
        "model": saved.sizes(),
        "train": {"keep_tokens": True},
        "search": {"as_espnet": True},
    }
    return Config.parse(merge(load_config("conformer").plain(), changes), saved.path)
