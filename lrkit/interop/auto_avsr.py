"""`lrkit import auto-avsr`: a checkpoint of Auto-AVSR (Ma et al., 2023) as a model directory."""

import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, read_lines, require_size
from lrkit.core.log import log
from lrkit.core.settings import merge
from lrkit.experiment.config import Config, load_config
from lrkit.experiment.model_dir import Card, ModelDir, build_network
from lrkit.experiment.weights import Uninitialised, count_parameters, load_into
from lrkit.interop.torch_file import read_state_dict
from lrkit.models.recognizer import Ensemble
from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import SPECIAL_TOKENS, UNKNOWN, UNUSED, Tokenizer

EXPECTED = "Auto-AVSR's units file is spm/unigram/unigram5000_units.txt in its repository"
MAX_BYTES = 50_000_000
LEAST_SHARED = 0.9
"""Of the units, how many a SentencePiece model has if it is theirs. Runs of digits differ."""
CTC_OUTPUT, STEM = "ctc.ctc_lo.weight", "frontend.frontend3D.0.weight"
EARLIER_LAYOUT = {"encoder.frontend.": "frontend.", "encoder.embed.0.": "proj_encoder."}

NAMES = {
    "frontend.stem": "frontend.frontend3D.0",
    "frontend.norm": "frontend.frontend3D.1",
    "encoder.projection": "proj_encoder",
    "encoder.norm": "encoder.after_norm",
    "ctc_output": "ctc.ctc_lo",
    "decoder.embedding": "decoder.embed.0",
    "decoder.norm": "decoder.after_norm",
    "decoder.output": "decoder.output_layer",
}
"""Each of lrkit's layers, and Auto-AVSR's name for it. It joins keys and values in one."""
ATTENTION = {
    "query": "{0}.linear_q",
    "key_value": "{0}.linear_k {0}.linear_v",
    "merge": "{0}.linear_out",
}
BLOCK_NAMES = {
    "frontend.trunk": {
        "first": "conv1", "first_norm": "bn1", "second": "conv2", "second_norm": "bn2",
        "shortcut": "downsample.0", "shortcut_norm": "downsample.1",
    },
    "encoder": {
        "norms.0": "norm_ff_macaron", "norms.1": "norm_mha", "norms.2": "norm_conv",
        "norms.3": "norm_ff", "norms.4": "norm_final",
        "first_feed_forward.0": "feed_forward_macaron.w_1",
        "first_feed_forward.2": "feed_forward_macaron.w_2",
        "second_feed_forward.0": "feed_forward.w_1", "second_feed_forward.2": "feed_forward.w_2",
        "attention": "self_attn", "attention.distance": "self_attn.linear_pos",
        **{f"attention.attention.{own}": f.format("self_attn") for own, f in ATTENTION.items()},
        "convolution.gated": "conv_module.pointwise_cov1", "convolution.norm": "conv_module.norm",
        "convolution.mix": "conv_module.depthwise_conv",
        "convolution.merge": "conv_module.pointwise_cov2",
    },
    "decoder": {
        "norms.0": "norm1", "norms.1": "norm2", "norms.2": "norm3",
        "feed_forward.0": "feed_forward.w_1", "feed_forward.2": "feed_forward.w_2",
        **{f"self_attention.{own}": f.format("self_attn") for own, f in ATTENTION.items()},
        **{f"source_attention.{own}": f.format("src_attn") for own, f in ATTENTION.items()},
    },
}  # fmt: skip
TENSOR_NAMES = {"content_bias": "pos_bias_u", "distance_bias": "pos_bias_v"}
BLOCK = re.compile(r"(.+)\.blocks\.(\d+)\.(.+)")
ENDS_LAST = ("decoder.embedding", "decoder.output")
"""Auto-AVSR's sentences start and end with the last token, and lrkit's with the first."""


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


def read_tokenizer(units_file: Path, pieces_file: Path | None) -> Tokenizer:
    """Without `pieces_file`, the SentencePiece model is sought where Auto-AVSR keeps it."""
    units = _read_units(units_file)
    beside = units_file.with_name(f"{units_file.stem.removesuffix('_units')}.model")
    if pieces_file := pieces_file or (beside if beside.is_file() else None):
        scores = _read_scores(pieces_file)
        if sum(unit in scores for unit in units) < LEAST_SHARED * len(units):
            raise LrkitError(f"{pieces_file}: its pieces are not the units of {units_file}")
    else:
        scores = {}
        log.info("there is no %s, so text to train on will be split into the fewest units", beside)
    return Tokenizer.of_pieces([*SPECIAL_TOKENS, *units, UNUSED], scores)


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


class Checkpoint:
    def __init__(self, path: Path):
        self.path, saved = path, read_state_dict(path)
        # Lightning puts `model.` before every name, and DistributedDataParallel `module.`.
        prefix = next((n.removesuffix(CTC_OUTPUT) for n in saved if n.endswith(CTC_OUTPUT)), "")
        self._tensors = {_current(name.removeprefix(prefix)): t for name, t in saved.items()}
        self._require_lips_alone()

    def _require_lips_alone(self) -> None:
        names, instead = self._tensors, "lrkit imports the lip-reading ones, named vsr_*.pth"
        if any(name.startswith("aux_encoder.") for name in names):
            raise LrkitError(f"{self.path}: this is an audio-visual model; {instead}")
        if "frontend.trunk.conv1.weight" in names or "frontend.conv1.weight" in names:
            raise LrkitError(f"{self.path}: this is an audio model; {instead}")
        if STEM not in names or CTC_OUTPUT not in names:
            found = f"its tensors are {some(names)}" if names else "it holds no state dict"
            raise LrkitError(f"{self.path}: not an Auto-AVSR model; {found}")

    @property
    def outputs(self) -> int:
        return self._size(CTC_OUTPUT)

    def sizes(self) -> dict[str, Any]:
        """As changes to the `conformer` system's model."""
        block, stages = "encoder.encoders.0", self._count("frontend.trunk.layer{}.", 1)
        heads = self._size(f"{block}.self_attn.pos_bias_u")
        firsts = [f"frontend.trunk.layer{n + 1}.0.conv1.weight" for n in range(stages)]
        return {
            "width": self._size("proj_encoder.weight"),
            "frontend": {
                "channels": [self._size(name) for name in firsts],
                "blocks": self._count("frontend.trunk.layer1.{}."),
            },
            "encoder": {
                "layers": self._count("encoder.encoders.{}."),
                "heads": heads,
                "feed_forward": self._size(f"{block}.feed_forward.w_1.weight"),
                "reach": self._size(f"{block}.conv_module.depthwise_conv.weight", -1) // 2,
            },
            "decoder": {
                "layers": self._count("decoder.decoders.{}."),
                "heads": heads,  # no tensor shows the decoder's, and Auto-AVSR's two are equal
                "feed_forward": self._size("decoder.decoders.0.feed_forward.w_1.weight"),
            },
        }

    def take(self, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Hand over all tensors, with the names, shapes and types of a recogniser's state dict."""
        taken, blocks = {}, self._count("frontend.trunk.layer1.{}.")
        for name, like in wanted.items():
            sources = _sources(name, blocks)
            share = like.chunk(len(sources))[0] if len(sources) > 1 else like
            parts = [self._pop(source, share) for source in sources]
            tensor = (torch.cat(parts) if len(parts) > 1 else parts[0]).reshape(like.shape)
            if name.rpartition(".")[0] in ENDS_LAST:
                tensor = tensor[[-1, *range(1, len(tensor) - 1), 0]]
            taken[name] = tensor.to(like.dtype)
        if self._tensors:
            raise LrkitError(
                f"{self.path}: it has layers that Auto-AVSR lacks: {some(self._tensors)}"
            )
        return taken

    def _pop(self, name: str, like: Tensor) -> Tensor:
        tensor = self._get(name)
        del self._tensors[name]
        if tensor.squeeze().shape != like.squeeze().shape:
            shape = "x".join(map(str, tensor.shape))
            raise LrkitError(f"{self.path}: {name} is {shape}, which does not fit the other layers")
        if not tensor.isfinite().all():
            raise LrkitError(f"{self.path}: {name} is not finite, so its training had diverged")
        return tensor

    def _get(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise LrkitError(f"{self.path}: not a whole Auto-AVSR model; it lacks {name}")
        return self._tensors[name]

    def _size(self, name: str, axis: int = 0) -> int:
        return torch.atleast_1d(self._get(name)).shape[axis]

    def _count(self, pattern: str, first: int = 0) -> int:
        def has(number: int) -> bool:
            return any(name.startswith(pattern.format(number)) for name in self._tensors)

        return next(number for number in count() if not has(first + number))


def _current(name: str) -> str:
    for earlier, current in EARLIER_LAYOUT.items():
        if name.startswith(earlier):
            return current + name.removeprefix(earlier)
    return name


def _sources(name: str, blocks_in_stage: int) -> list[str]:
    layer, _, tensor = name.rpartition(".")
    if not (in_block := BLOCK.fullmatch(layer)):
        return [f"{NAMES[layer]}.{tensor}"]
    part, number = in_block[1], int(in_block[2])
    stage, place = divmod(number, blocks_in_stage)
    block = f"layer{stage + 1}.{place}" if part == "frontend.trunk" else f"{part}s.{number}"
    tensor = TENSOR_NAMES.get(tensor, tensor)
    return [f"{part}.{block}.{inner}.{tensor}" for inner in BLOCK_NAMES[part][in_block[3]].split()]
