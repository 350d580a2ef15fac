import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import lrkit, write_files

from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.report.analysis import by_length, explain
from lrkit.scoring.score import score

pytestmark = pytest.mark.usefixtures("hearing")


def images(page):
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', page)
    return {title: ElementTree.fromstring(base64.b64decode(data)) for data, title in found}


def test_the_page_has_every_analysis_and_keeps_text_as_text(work):
    text, markup = work / "data/test/text", r"<script>$\frac$口</script>"
    text.write_text(text.read_text().replace("\n", f" {markup}\n", 1))
    config = work / "exp/av/config.yaml"
    config.write_text(config.read_text().replace("punctuation: strip", "punctuation: keep"))
    assert lrkit("report", "exp/av", "--sample", 2).out.strip() == "exp/av/report.html"
    page = (work / "exp/av/report.html").read_text()
    assert images(page).keys() >= {
        "Training curves", "WER by sentence length", "WER by beam width", "WER by SNR",
        "WER by audio-video shift", "Precision and recall by word", "Mouth crops",
        "Saliency on the frames", "Saliency over time", "Attention to video", "Attention to audio",
        "CTC posteriors",
    }  # fmt: skip
    assert "<script" not in page and "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    lrkit("decode", "--model", "exp/av")
    assert f"<b>{json.loads(lrkit('score', '--json').out)['error_rate']:.2f}%</b>WER" in page


def test_a_page_never_replaces_another_kind_of_file(work):
    assert ".html" in lrkit("report", "exp/lite", "--out", "data/test/text", status=2).err


def test_attention_moves_forward_and_saliency_is_on_the_mouth(trained):
    model = TrainedRecognizer(trained / "exp/lite")
    features = model.held_out_data(None, "dev")
    found = [explain(model, features.clip(u), u.text) for u in features.kept]
    for utterance, explanation in zip(features.kept, found, strict=True):
        weights = explanation.alignments["Attention to video"]
        assert weights.shape == (len(utterance.words), features.frames(utterance))
        np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)
    times = [e.alignments["Attention to video"].argmax(1) for e in found]
    assert np.mean([time[-1] > time[0] for time in times]) > 0.7
    saliency = sum(e.saliency.mean(0) / e.saliency.mean() for e in found)
    assert saliency[4:12, 6:18].mean() > saliency.mean()


def test_long_lists_of_lengths_are_grouped():
    said = {str(n): "a " * n for n in range(1, 25)}
    groups = by_length(score(said, said | {"24": ""}))
    assert [*groups][::11] == ["1–2", "23–24"] and groups["23–24"].total.errors == 24


def test_tables_agree_with_the_scorer(work):
    write_files(work / "exp/lite/log", recipe_calls="70\tbash run.sh --tag a|b\n5\tbash run.sh\n")
    row = lrkit("results", "exp/lite").out.splitlines()[2]
    figures = json.loads(lrkit("score", "--json").out)
    assert row.startswith(f"| `lite` | {figures['error_rate']:.2f} (")
    assert row.endswith(r"| word states, audio | 1:15 | `bash run.sh --tag a\|b`; `bash run.sh` |")
    lips, both = lrkit("results", "exp/lite", "exp/av", "--snr", -20).out.splitlines()[2:]
    noisy = json.loads(lrkit("score", "exp/av/decode_test_babble-20dB", "--json").out)
    assert both.split(" | ")[3].startswith(f"{noisy['error_rate']:.2f} (")
    assert len(set(lips.strip(" |").split(" | ")[2:])) == 1
