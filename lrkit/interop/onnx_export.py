"""`lrkit export`: a recogniser's CTC outputs as an ONNX graph, for one clip of any length."""

import json
import logging
import sys
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.features.modality import Clip
from lrkit.media.audio import SAMPLE_RATE, SAMPLES_PER_FRAME
from lrkit.media.video import FRAME_RATE
from lrkit.models.stream import side_by_side
from lrkit.text.tokens import BLANK

OPSET, OUTPUT = 18, "log_probs"
TRACED_FRAMES, CHECKED_FRAMES = 11, (1, 6, 53)
TOLERANCE = 1e-3
"""Of a log probability, and more in proportion to its size."""
MAX_BYTES = 2**31 - 2**24
"""An ONNX file is one protocol buffer."""
GET_ONNX = (
    "pip install onnx onnxruntime onnxscript"
    if sys.version_info < (3, 15)
    else "onnxruntime has no build for this Python; install lrkit's `export` extra on 3.14"
)


class CtcGraph(nn.Module):
    """From a clip's modalities, as the feature store has them, to (members, steps, tokens)."""

    def __init__(self, model: TrainedRecognizer):
        super().__init__()
        self._recognizers, self._modalities = model.members, model.config.model.modalities
        self.members = nn.ModuleList(model.members)

    def forward(self, *modalities: Tensor) -> Tensor:
        batches = (clip[None].float() for clip in modalities)
        inputs = [batch.permute(0, 1, 4, 2, 3) if batch.ndim == 5 else batch for batch in batches]
        mask = torch.ones(1, modalities[0].shape[0], dtype=torch.bool)
        logits = []
        for member in self._recognizers:
            assert member.ctc_output
            features = member.perceive(dict(zip(self._modalities, inputs, strict=True)), mask)
            logits.append(member.ctc_output(side_by_side(member.encode(features, mask)).hidden))
        return torch.cat(logits).log_softmax(2)


def export_onnx(model_dir: Path, out: Path, *, overwrite: bool = False) -> None:
    """The file appears only if onnxruntime gives torch's outputs at other lengths than traced."""
    if not all(map(find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise LrkitError(f"export needs ONNX and its runtime: {GET_ONNX}")
    require_replaceable([out], "export", overwrite)
    model = TrainedRecognizer(model_dir, "cpu", tta=0)
    _require_exportable(model)
    with replacing(out, "export", overwrite) as temporary:
        _write_graph(model, temporary)
        gap = _compare(model, temporary)
    lengths = ", ".join(map(str, CHECKED_FRAMES))
    log.info("%s: within %.0e of torch's log probabilities, at %s frames", out, gap, lengths)


def _require_exportable(model: TrainedRecognizer) -> None:
    path = model.files.path
    if not model.config.model.ctc:
        raise LrkitError(f"{path} has no CTC head to export; train it with --set model.ctc=true")
    weights = (pair for member in model.members for pair in member.state_dict().items())
    size = sum(tensor.nbytes for name, tensor in weights if not name.startswith("decoder."))
    if size > MAX_BYTES:
        raise LrkitError(f"{path}: its weights take {size / 2**30:.1f} GB, and ONNX holds only 2")


def _random_clip(model: TrainedRecognizer, frames: int) -> Clip:
    rng, crop = np.random.default_rng(frames), model.config.crop
    clip: Clip = {
        "video": rng.integers(64, 192, (frames, crop.height, crop.width, crop.channels), np.uint8),
        "audio": rng.integers(-3000, 3000, (frames, SAMPLES_PER_FRAME), np.int16),
    }
    if columns := getattr(model.config.model.frontend, "columns", None):
        clip["video"] = rng.standard_normal((frames, columns), np.float32)
    return {modality: clip[modality] for modality in model.config.model.modalities}


def _write_graph(model: TrainedRecognizer, path: Path) -> None:
    clip = _random_clip(model, TRACED_FRAMES)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it would ask for torchvision
    try:
        # Its warnings are of what might not hold at other lengths, which `_compare` finds out.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                CtcGraph(model).eval(),
                tuple(map(torch.from_numpy, clip.values())),
                input_names=list(clip),
                output_names=[OUTPUT],
                dynamic_shapes={"modalities": tuple({0: "frames"} for _ in clip)},
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise LrkitError(f"{model.files.path}: torch cannot export it: {cause}") from None
    assert program
    graph = program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the user's paths
    (output,) = graph.outputs
    assert output.shape
    output.shape = type(output.shape)([output.shape[0], "steps", output.shape[2]])
    program.model.metadata_props.update(_metadata(model))
    program.save(path, external_data=False)


def _metadata(model: TrainedRecognizer) -> dict[str, str]:
    config = model.config
    described = {
        "tokens": model.tokenizer.tokens,
        "spellings": model.tokenizer.spellings,
        "blank": BLANK,
        "crop": config.crop.plain(),
        "text": config.text.plain(),
        "frame_rate": FRAME_RATE,
        "sample_rate": SAMPLE_RATE,
        "steps_per_frame": config.model.steps_per_frame,
        "lrkit": version("lrkit"),
    }
    return {key: json.dumps(value) for key, value in described.items()}


def _compare(model: TrainedRecognizer, path: Path) -> float:
    """The largest difference from what `decode` would compute."""
    import onnxruntime

    clips, gap = [_random_clip(model, frames) for frames in CHECKED_FRAMES], 0.0
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        outputs = [session.run(None, clip)[0] for clip in clips]
    except Exception as error:  # its errors have no other base
        raise LrkitError(f"{model.files.path}: onnxruntime cannot run it: {error}") from None
    for frames, clip, found in zip(CHECKED_FRAMES, clips, outputs, strict=True):
        expected = np.stack(model.encode(clip).ctc)
        if found.shape != expected.shape or not np.allclose(found, expected, TOLERANCE, TOLERANCE):
            raise LrkitError(
                f"{model.files.path}: as ONNX it gives other outputs at {frames} frames than in "
                "torch, so nothing was written"
            )
        gap = max(gap, float(np.abs(found - expected).max()))
    return gap
