"""`lrkit import vsr-multilingual`: a model of the zoo of Ma et al. (2022), with its LM.

A download is a folder with ESPnet's model.json and model.pth. The search settings are not in it,
but in the repository's configs/NAME.ini.
"""

import configparser
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import read_json, read_text, require_size
from lrkit.core.log import log
from lrkit.core.settings import MAX_JSON_BYTES
from lrkit.experiment.config import Config
from lrkit.experiment.model_dir import Card, ModelDir
from lrkit.interop.auto_avsr import (
    ZOO_FILES,
    character_tokenizer,
    filled,
    read_tokenizer,
    recognizer_config,
    require_room,
    require_tokens,
    write_recognizer,
)
from lrkit.interop.espnet_tensors import LM_NAMES, LmCheckpoint, RecognizerCheckpoint
from lrkit.media.video import FRAME_RATE
from lrkit.search.settings import SearchSettings
from lrkit.text.tokens import SPECIAL_TOKENS, Tokenizer

ORIGIN = {
    "imported": "vsr-multilingual",
    "terms": "it is for non-commercial use only; see the LICENSE of its repository",
}
UNITS = "pipelines/tokens/unigram5000_units.txt"
REQUIRED = object()


class Published(NamedTuple):
    beam: int = 40
    length_bonus: float = 0.0
    lm_weight: float = 0.0
    lm: str = ""
    """The name of its folder."""
    ctc_weight: float = 0.1


ENGLISH_CHARACTERS, SMALL_VOCABULARY = Published(40, 0.5, 0.6, "lm_en"), Published(20)
PUBLISHED = {
    "LRS3_V_WER19.1": Published(40, 0.0, 0.3, "lm_en_subword"),
    "LRS3_A_WER1.0": Published(),
    "LRS3_AV_WER0.9": Published(),
    "LRS2_V_WER26.1": ENGLISH_CHARACTERS,
    "LRS3_V_WER32.3": ENGLISH_CHARACTERS,
    "TCDTIMIT_V_WER16.9": ENGLISH_CHARACTERS,
    "TCDTIMIT_V_WER21.8": ENGLISH_CHARACTERS,
    "CMLR_V_WER8.0": Published(20, 0.3, 0.3, "lm_zh"),
    "CMUMOSEAS_V_ES_WER44.5": Published(30, 0.0, 0.4, "lm_es"),
    "CMUMOSEAS_V_FR_WER58.6": Published(30, 0.0, 0.3, "lm_fr"),
    "CMUMOSEAS_V_PT_WER51.4": Published(30, 0.0, 0.3, "lm_pt"),
    "GRID_V_WER1.2": SMALL_VOCABULARY,
    "GRID_V_WER4.8": SMALL_VOCABULARY,
    "LombardGRID_V_WER4.9": SMALL_VOCABULARY,
    "LombardGRID_V_WER8.0": SMALL_VOCABULARY,
}
"""By the name of the model's folder. All read 25 frames a second."""


def import_vsr_multilingual(
    folder: Path,
    out: Path,
    *,
    lm: Path | None = None,
    units: Path | None = None,
    pieces: Path | None = None,
    ini: Path | None = None,
    overwrite: bool = False,
) -> None:
    require_room(out, overwrite)
    download, lm_download = Download(folder), Download(lm) if lm else None
    legacy = _has_legacy_attention(download)
    tokenizer, listed_in = _tokenizer(download, units, pieces)
    search = _search(download.name, ini, lm_download.name if lm_download else None)
    saved = RecognizerCheckpoint(download.weights)
    _require_agreement(download, saved, legacy)
    require_tokens(saved.outputs, saved.path, tokenizer, listed_in)
    config = recognizer_config(saved, tokenizer, legacy, search)
    network = filled("recognizer", config, tokenizer, saved)
    with tempfile.TemporaryDirectory() as scratch:
        if lm_download:
            _write_lm(lm_download, ModelDir(lm := Path(scratch, "lm")), config, tokenizer)
        origin = ORIGIN | {"checkpoint": download.name}
        write_recognizer(out, network, config, tokenizer, origin, lm)


class Download:
    """A recogniser's or an LM's folder, and the options that it was trained with."""

    def __init__(self, folder: Path):
        self.path, self.weights = (folder / name for name in ZOO_FILES)
        self.name = folder.resolve().name
        if not folder.is_dir():
            raise LrkitError(f"{folder}: expected an unpacked folder, with {some(ZOO_FILES)}")
        if not self.path.is_file():
            inside = [str(path.parent) for path in sorted(folder.glob(f"*/{self.path.name}"))]
            hint = f"; did you mean {some(inside)}?" if inside else ""
            raise LrkitError(f"{folder}: it lacks model.json, which tells the architecture{hint}")
        saved = read_json(self.path, MAX_JSON_BYTES)
        # A recogniser's come after its numbers of inputs and outputs, which can be stale.
        options = saved[2] if isinstance(saved, list) and len(saved) == 3 else saved
        if not isinstance(options, dict):
            raise LrkitError(f"{self.path}: not ESPnet's list of a model's options")
        self._options = options

    def get(self, key: str, default: Any = REQUIRED) -> Any:
        """A `default` is given only where the zoo's own code has one."""
        if (value := self._options.get(key, default)) is REQUIRED:
            raise LrkitError(f"{self.path}: it lacks `{key}`, so the architecture cannot be told")
        return value

    def one_of(self, key: str, *known: Any, default: Any = REQUIRED) -> Any:
        if (value := self.get(key, default)) not in known:
            raise LrkitError(
                f"{self.path}: `{key}` is {value}, and lrkit imports only "
                f"{' or '.join(map(str, known))}"
            )
        return value


def _has_legacy_attention(download: Download, prefix: str = "") -> bool:
    """It also checks the rest of what an encoder's tensors do not show."""
    kind = download.one_of(
        f"{prefix}transformer_encoder_attn_layer_type", "rel_mha", "legacy_rel_mha"
    )
    download.one_of(f"{prefix}relu_type", "swish", default="swish")
    if download.one_of(f"{prefix}transformer_input_layer", "conv3d", "conv1d") == "conv1d":
        download.one_of(f"{prefix}a_upsample_ratio", 1)
    # Models from before `rel_pos_type` say `rel_mha` too. The zoo ignores its value, and keeps a
    # second encoder's attention as it is named.
    if kind == "legacy_rel_mha" or not (prefix or download.get("rel_pos_type", None)):
        return True
    download.one_of(f"{prefix}zero_triu", False, default=False)
    return False


def _require_agreement(download: Download, saved: RecognizerCheckpoint, legacy: bool) -> None:
    """Another model's model.json would give this one its tokens or its attention."""
    sizes, main = saved.sizes, next(iter(saved.branches))
    encoder, decoder = sizes["encoder"], sizes["decoder"]
    shown = {
        "transformer_input_layer": "conv3d" if main == "video" else "conv1d",
        "adim": sizes["width"], "aheads": encoder["heads"], "elayers": encoder["layers"],
        "eunits": encoder["feed_forward"], "cnn_module_kernel": 2 * encoder["reach"] + 1,
        "dlayers": decoder["layers"], "dunits": decoder["feed_forward"],
    }  # fmt: skip
    for key, value in shown.items():
        if (said := download.get(key, value)) != value:
            raise LrkitError(f"{download.path}: `{key}` is {said}, and {saved.path} has {value}")
    if sizes["modality"] == "av":
        download.one_of("fusion_norm", "batchnorm")
        if _has_legacy_attention(download, "aux_") != legacy:
            raise LrkitError(
                f"{download.path}: its two encoders differ in attention, and lrkit's cannot"
            )


def _tokenizer(
    download: Download, units: Path | None, pieces: Path | None
) -> tuple[Tokenizer, Path]:
    """With the file that lists its tokens."""
    if download.one_of("labels_type", "char", "unigram5000", default="char") != "char":
        in_clone = (parent / UNITS for parent in download.path.resolve().parents)
        if not (units := units or next(filter(Path.is_file, in_clone), None)):
            raise LrkitError(
                f"{download.path}: its subwords are not listed there; give --units, which is "
                f"{UNITS} in the zoo's repository"
            )
        return read_tokenizer(units, pieces), units
    if units or pieces:
        raise UsageError(
            f"{download.path} lists its characters, so --units and --pieces are unused"
        )
    match download.get("char_list"):
        case [blank, unknown, *characters, "<eos>"] if (blank, unknown) == SPECIAL_TOKENS:
            if all(isinstance(c, str) and c.split() == [c] for c in characters):
                tokenizer = character_tokenizer(characters)
                if len(set(tokenizer.tokens)) == len(tokenizer):
                    return tokenizer, download.path
    raise LrkitError(
        f"{download.path}: `char_list` is not <blank>, <unk>, distinct characters and <eos>"
    )


def _search(name: str, ini: Path | None, lm: str | None) -> dict[str, Any]:
    published = _read_ini(ini) if ini else PUBLISHED.get(name)
    if not published:
        published = Published()
        log.warning("the zoo has no model named %s, so its published search settings are unknown; "
                    "--ini gives them, from the repository's configs/", name)  # fmt: skip
    elif published.lm != (lm or ""):
        log.warning("%s was published with %s, and now has %s",
                    name, published.lm or "no LM", lm or "no --lm")  # fmt: skip
    # A model that was published without an LM keeps the usual weight, for one that is added later.
    unused = {"lm"} | ({"lm_weight"} if not published.lm else set())
    search = {key: value for key, value in published._asdict().items() if key not in unused}
    SearchSettings.parse(search, ini)
    return search


def _read_ini(path: Path) -> Published:
    require_size(path, MAX_JSON_BYTES)
    ini = configparser.ConfigParser(interpolation=None)
    try:
        ini.read_string(read_text(path))
        if (rate := ini.getfloat("model", "v_fps")) != FRAME_RATE:
            raise ValueError(f"the model reads {rate:g} frames a second, and lrkit {FRAME_RATE}")
        lm = ini.get("model", "rnnlm")
        return Published(
            beam=ini.getint("decode", "beam_size"),
            length_bonus=ini.getfloat("decode", "penalty"),
            lm_weight=ini.getfloat("decode", "lm_weight"),
            lm=Path(lm).parent.name or lm,
            ctc_weight=ini.getfloat("decode", "ctc_weight"),
        )
    except (configparser.Error, ValueError) as error:
        raise LrkitError(f"{path}: {str(error).splitlines()[0]}") from None


def _write_lm(download: Download, files: ModelDir, config: Config, tokenizer: Tokenizer) -> None:
    module = download.one_of("model_module", *LM_NAMES, default="default")
    settings = config.plain()
    settings["lm"]["network"] = _lm_network(download, module)
    config, saved = Config.parse(settings, download.path), LmCheckpoint(download.weights, module)
    numbers = download.get("char_list_dict", None)
    differs = saved.outputs != len(tokenizer)
    if tokenizer.unit == "char" and isinstance(numbers, dict):
        by_number = {str(number): unit for unit, number in numbers.items()}
        units = [by_number.get(str(number), "") for number in range(2, len(numbers) - 1)]
        differs |= character_tokenizer(units).tokens != tokenizer.tokens
    if differs:
        raise LrkitError(f"{download.path.parent}: this LM has other tokens than the recogniser")
    network = filled("language_model", config, tokenizer, saved)
    files.begin(Card(kind="language_model", inputs={}), config, tokenizer, clips=())
    files.finish(network, ORIGIN | {"checkpoint": download.name})


def _lm_network(download: Download, module: str) -> dict[str, Any]:
    if module == "transformer":
        return {
            "kind": "transformer",
            "layers": download.get("layer"),
            "heads": download.get("head"),
            "feed_forward": download.get("unit"),
            "width": download.get("att_unit"),
            "embedding": download.get("embed_unit"),
            "positions": download.one_of("pos_enc", "sinusoidal", "none") == "sinusoidal",
        }
    return {
        "cell": download.one_of("type", "lstm", "gru"),
        "layers": download.get("layer"),
        "width": download.get("unit"),
        "embedding": download.get("embed_unit", None) if module == "default" else None,
    }
