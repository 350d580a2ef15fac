"""`lrkit import auto-avsr`: a checkpoint of Auto-AVSR (Ma et al., 2023) as a model directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from torch import nn

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import locked, read_lines, require_size
from lrkit.core.log import log
from lrkit.core.settings import merge
from lrkit.decoding.setups import Language, StoredSetups
from lrkit.experiment.config import Config, load_config
from lrkit.experiment.model_dir import Card, Kind, ModelDir, build_network
from lrkit.experiment.weights import Uninitialised, count_parameters
from lrkit.interop.espnet_tensors import CURRENT_LAYOUT, Checkpoint, RecognizerCheckpoint
from lrkit.models.recognizer import Ensemble
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import SPECIAL_TOKENS, UNKNOWN, UNUSED, WORD_START, Tokenizer

EXPECTED = "the units file is unigram5000_units.txt in the model's repository"
MAX_BYTES = 50_000_000
LEAST_SHARED = 0.9
"""Of the units, how many a SentencePiece model has if it is theirs. Runs of digits differ."""
TERMS = "its training data is licensed for non-commercial research only"
ZOO_FILES, ZOO_WIDTH = ("model.json", "model.pth"), 256


def import_auto_avsr(
    checkpoint: Path,
    units: Path,
    out: Path,
    *,
    pieces: Path | None = None,
    attention: Literal["latest", "legacy"] | None = None,
    overwrite: bool = False,
) -> None:
    require_room(out, overwrite)
    tokenizer, saved = read_tokenizer(units, pieces), RecognizerCheckpoint(checkpoint)
    if not attention and (sign := _sign_of_the_zoo(saved, tokenizer)):
        raise LrkitError(
            f"{checkpoint}: {sign}, as in Visual_Speech_Recognition_for_Multiple_Languages, where "
            "only model.json tells the kind of attention. Give its folder to `lrkit import "
            "vsr-multilingual`; or, if it is Auto-AVSR's, give its rel_pos_type as --attention"
        )
    require_tokens(saved.outputs, checkpoint, tokenizer, units)
    config = recognizer_config(saved, tokenizer, attention == "legacy", {})
    network = filled("recognizer", config, tokenizer, saved)
    origin = {"imported": "auto-avsr", "checkpoint": checkpoint.name, "terms": TERMS}
    write_recognizer(out, network, config, tokenizer, origin)


def _sign_of_the_zoo(saved: RecognizerCheckpoint, tokenizer: Tokenizer) -> str | None:
    """Its tensors have the names of Auto-AVSR's earlier ones, whichever attention they serve."""
    if CURRENT_LAYOUT in saved.branches.values():
        return None
    signs = {
        "it has a model.json beside it": saved.path.with_name(ZOO_FILES[0]).exists(),
        f"it is named {ZOO_FILES[1]}": saved.path.name == ZOO_FILES[1],
        "its units are characters": tokenizer.unit == "char",
        f"its width is {ZOO_WIDTH}": saved.sizes["width"] == ZOO_WIDTH,
    }
    return next((sign for sign, holds in signs.items() if holds), None)


def require_room(out: Path, overwrite: bool) -> None:
    if out.is_file():
        raise UsageError(f"{out} is a file; --out names the model's directory")
    if (out / ZOO_FILES[1]).exists():
        raise UsageError(f"{out} holds another toolkit's model; choose another --out")
    if ModelDir(out).started and not overwrite:
        raise UsageError(f"{out} holds a model; choose another --out, or give --overwrite")


def require_tokens(outputs: int, checkpoint: Path, tokenizer: Tokenizer, source: Path) -> None:
    if outputs != len(tokenizer):
        raise LrkitError(
            f"{source}: it has {len(tokenizer) - 2} units, and {checkpoint} was trained with "
            f"{outputs - 2}" + f"; {EXPECTED}" * (tokenizer.unit != "char")
        )


def recognizer_config(
    saved: RecognizerCheckpoint, tokenizer: Tokenizer, legacy: bool, search: Mapping[str, Any]
) -> Config:
    changes = {
        "crop": {"mode": "track", "anchor": "mean_face", "as_published": True},
        "text": text_rule(tokenizer).plain(),
        "tokens": {"unit": tokenizer.unit, "size": len(tokenizer)},
        "model": merge(saved.sizes, {"encoder": {"legacy_attention": legacy}}),
        "train": {"keep_tokens": True},
        "search": {"as_espnet": True, "lm_in_pre_beam": False, **search},
    }
    return Config.parse(merge(load_config("conformer").plain(), changes), saved.path)


def filled(kind: Kind, config: Config, tokenizer: Tokenizer, saved: Checkpoint) -> nn.Module:
    with Uninitialised():
        network = build_network(kind, config, tokenizer)
    saved.fill(network.recognizers[0] if isinstance(network, Ensemble) else network)
    return network


def write_recognizer(
    out: Path,
    network: nn.Module,
    config: Config,
    tokenizer: Tokenizer,
    origin: dict[str, Any],
    lm: Path | None = None,
) -> None:
    """`lm` is copied in as the model's default."""
    model = ModelDir(out)
    with locked(out):
        new = model.replacement if model.started and model.finished else model
        new.begin(Card(kind="recognizer", inputs={}), config, tokenizer, clips=())
        if lm:
            StoredSetups(new).store({}, Language(lm))
        new.finish(network, origin)
        if new is not model:
            model.install_replacement()
    modality, size = config.model.modality, f"{count_parameters(network):,}"
    log.info("%s: a recogniser of %s parameters, for modality %s", out, size, modality)
    log.info("This model has its own terms: %s", origin["terms"])


def read_tokenizer(units_file: Path, pieces_file: Path | None) -> Tokenizer:
    """Without `pieces_file`, the SentencePiece model is sought where Auto-AVSR keeps it."""
    units = _read_units(units_file)
    if not any(WORD_START in unit for unit in units):
        return character_tokenizer(units)
    beside = units_file.with_name(f"{units_file.stem.removesuffix('_units')}.model")
    if pieces_file := pieces_file or (beside if beside.is_file() else None):
        scores = _read_scores(pieces_file)
        if sum(unit in scores for unit in units) < LEAST_SHARED * len(units):
            raise LrkitError(f"{pieces_file}: its pieces are not the units of {units_file}")
    else:
        scores = {}
        log.info("there is no %s, so text to train on will be split into the fewest units", beside)
    return Tokenizer.of_pieces([*SPECIAL_TOKENS, *units, UNUSED], scores)


def character_tokenizer(units: Sequence[str]) -> Tokenizer:
    """From the units between <unk> and the end of sentence."""
    characters = (WORD_START if unit == "<space>" else unit for unit in units)
    return Tokenizer("char", [*SPECIAL_TOKENS, *characters, UNUSED])


def text_rule(tokenizer: Tokenizer) -> TextSettings:
    """The rule under which text is spelled as the units are."""
    letters = "".join(tokenizer.spellings[len(SPECIAL_TOKENS) :])
    rule = TextSettings(
        case="upper" if letters.isupper() else "lower" if letters.islower() else "keep",
        apostrophes="all",
    )
    is_punctuated = any(" " in rule.normalize(f"a{mark}a") for mark in set(letters) - {" "})
    return rule.replace(punctuation="keep" if is_punctuated else "strip")


def _read_units(path: Path) -> list[str]:
    """Those after <unk>, in the order of their numbers."""
    _require_small(path)
    if path.suffix == ".model":
        raise LrkitError(f"{path}: a SentencePiece model has other numbers; {EXPECTED}")
    numbers: dict[str, int] = {}
    for line, text in read_lines(path):
        fields = text.split()
        if len(fields) != 2 or not (fields[1].isdecimal() and len(fields[1]) < 10):
            raise LrkitError(f"{path}:{line}: expected a unit and its number; {EXPECTED}")
        if fields[0] in numbers:
            raise LrkitError(f"{path}:{line}: the unit {fields[0]} is repeated")
        numbers[fields[0]] = int(fields[1])
    if numbers.get(SPECIAL_TOKENS[UNKNOWN]) != UNKNOWN:
        raise LrkitError(f"{path}: it lacks the line `<unk> 1`; {EXPECTED}")
    if missing := set(range(1, len(numbers) + 1)) - set(numbers.values()):
        raise LrkitError(f"{path}: no unit has the number {min(missing)}; {EXPECTED}")
    return sorted(numbers, key=numbers.__getitem__)[1:]


def _read_scores(path: Path) -> dict[str, float]:
    import sentencepiece

    _require_small(path)
    try:
        model = sentencepiece.SentencePieceProcessor(model_file=str(path))
    except OSError, RuntimeError:
        raise LrkitError(f"{path}: not a SentencePiece model") from None
    return {model.id_to_piece(number): model.get_score(number) for number in range(len(model))}


def _require_small(path: Path) -> None:
    if not path.is_file():
        raise LrkitError(f"{path}: no such file")
    require_size(path, MAX_BYTES)
