import json
import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support import ROOT, SYSTEMS, lrkit, require

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import Card, ModelDir, build_network
from lrkit.features.augment import pad_clips
from lrkit.interop import onnx_export
from lrkit.models.stream import side_by_side
from lrkit.search.ctc import greedy_search
from lrkit.text.tokens import Tokenizer
from lrkit.transcribe.source import InputSettings, read_clip

NO_ONNX = "needs onnxruntime, which has no build for Python 3.15"
BOTH = ("model.modality=av",)
CHANGES = {
    "tm_ctc": (*BOTH, "model.frontend.channels=[8, 16]"),
    "conformer": (*BOTH, "model.frontend.channels=[64, 64]"),  # wide enough for Winograd's kernels
    "lite": (*BOTH, "model.members=1"),
}
VARIANTS = [
    *((name, CHANGES.get(name, ())) for name in SYSTEMS if load_config(name).model.ctc),
    ("wlas", ("model.ctc=true", *BOTH)),
    (
        "lite",
        (
            "crop.mode=imported",
            "model.frontend={kind: vectors, columns: 7}",
            "model.members=2",
            "model.encoder.recurrent=false",
        ),
    ),
]


@pytest.fixture
def onnxruntime():
    if sys.version_info < (3, 15):
        require(find_spec("onnxruntime"), "needs the export extra")
    return pytest.importorskip("onnxruntime", reason=NO_ONNX)


def untrained(path, name, changes=()):
    torch.manual_seed(0)
    config = load_config(name, "small", [*changes, "model.encoder.layers=1", "tokens.unit=char"])
    tokenizer = Tokenizer.build(config.tokens, ["naïve text"])
    network = build_network("recognizer", config, tokenizer)
    for key, tensor in network.state_dict().items():
        if key.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.2)
    path.mkdir()
    (model := ModelDir(path)).begin(Card(kind="recognizer", inputs={}), config, tokenizer, ())
    model.finish(network, {})
    return config, network.eval()


@pytest.mark.parametrize(("name", "changes"), VARIANTS, ids=str)
def test_onnxruntime_gives_each_clip_what_torch_gives_it_in_a_batch(
    onnxruntime, tmp_path, name, changes
):
    config, network = untrained(tmp_path / "exp", name, changes)
    lrkit("export", "--model", tmp_path / "exp", "--out", path := tmp_path / "new/m.onnx")
    pytest.importorskip("onnx").checker.check_model(path)
    assert str(ROOT).encode() not in path.read_bytes()
    session, rng, lengths = onnxruntime.InferenceSession(path), np.random.default_rng(1), [30, 2]
    assert {i.shape[0] for i in session.get_inputs()} == {"frames"}
    assert [(o.name, o.shape[1]) for o in session.get_outputs()] == [("log_probs", "steps")]
    types = {"tensor(uint8)": np.uint8, "tensor(int16)": np.int16, "tensor(float)": np.float32}
    clips = [
        {
            i.name: rng.integers(0, 255, (n, *i.shape[1:])).astype(types[i.type])
            for i in session.get_inputs()
        }
        for n in lengths
    ]
    inputs = {
        s: pad_clips([torch.from_numpy(c[s]) for c in clips])[0] for s in config.model.modalities
    }
    with torch.no_grad():
        heads = [
            member.ctc_output(side_by_side(member(inputs, torch.tensor(lengths))).hidden)
            for member in network.recognizers
        ]
    expected = torch.stack(heads, 1).log_softmax(-1).numpy()
    rate = json.loads(session.get_modelmeta().custom_metadata_map["steps_per_frame"])
    for clip, frames, padded in zip(clips, lengths, expected, strict=True):
        np.testing.assert_allclose(
            session.run(None, clip)[0], padded[:, : rate * frames], atol=2e-4
        )


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        (len, "torch cannot export it"),
        (lambda _: 1 + torch.compiler.is_exporting(), "other outputs"),
    ],
    ids=["one length", "other values"],
)
def test_a_wrong_graph_is_not_written(onnxruntime, tmp_path, monkeypatch, scale, cause):
    untrained(tmp_path / "exp", "lipnet_lstm")
    monkeypatch.setattr(
        "lrkit.models.recurrent.reverse", lambda hidden, mask: hidden.flip(1) * scale(hidden[0])
    )
    out = tmp_path / "out/m.onnx"
    refusal = lrkit("export", "--model", tmp_path / "exp", "--out", out, status=1)
    assert cause in refusal.err and not list(out.parent.iterdir())


def test_refusals_name_their_cause(onnxruntime, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untrained(tmp_path / "exp", "tm_seq2seq")
    assert "no CTC head" in lrkit("export", "--model", "exp", status=1).err
    assert "is a directory" in lrkit("export", "--model", "exp", "--out", "exp", status=2).err
    (tmp_path / "model.onnx").write_text("mine")
    assert "--overwrite" in lrkit("export", "--model", "exp", status=2).err
    assert (tmp_path / "model.onnx").read_text() == "mine"


def test_without_onnx_it_says_how_to_get_it(tmp_path, monkeypatch):
    untrained(tmp_path / "exp", "lipnet_v1")
    monkeypatch.setattr(onnx_export, "find_spec", lambda name: None)
    advice = "pip install onnx" if sys.version_info < (3, 15) else "on 3.14"
    assert advice in lrkit("export", "--model", tmp_path / "exp", status=1).err


def test_the_manuals_example_reads_a_video_as_greedy_decoding_does(
    onnxruntime, tmp_path, real_clips, finder
):
    untrained(tmp_path / "exp", "lipnet_v1")
    lrkit("export", "--model", tmp_path / "exp", "--out", tmp_path / "model.onnx")
    (clip := tmp_path / "clip.mp4").symlink_to(sorted((real_clips / "grid/s1").iterdir())[0])
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    program = "".join(["import sys; sys.modules['torch'] = None\n", *blocks])
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    model = TrainedRecognizer(tmp_path / "exp")
    (best,) = greedy_search(model.encode(read_clip(clip, InputSettings.of(model.files))).ctc[0])
    assert printed.strip() == model.tokenizer.decode(best.tokens) != ""


def test_rounding_does_not_grow_with_the_length(onnxruntime, tmp_path):
    untrained(tmp_path / "exp", "lite", ["model.members=1", "model.encoder.recurrent=false"])
    lrkit("export", "--model", tmp_path / "exp", "--out", path := tmp_path / "m.onnx")
    clip = {"video": np.random.default_rng(0).integers(200, 220, (2000, 24, 32, 1), np.uint8)}
    (found,) = onnxruntime.InferenceSession(path).run(None, clip)
    np.testing.assert_allclose(
        found, TrainedRecognizer(tmp_path / "exp").encode(clip).ctc, atol=2e-4
    )
