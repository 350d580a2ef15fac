import math
import subprocess

import numpy as np
import pytest
from support import lrkit, program

from lrkit.lm.ngram import Ngram

KENLM_TOOLS = "KenLM's source package (utils/references.sh builds it)"


def zipf_text(sentences, vocabulary):
    rng = np.random.default_rng(sentences)
    lengths = rng.integers(1, 12, sentences)
    return [" ".join(f"w{n}" for n in rng.zipf(1.3, size) % vocabulary) for size in lengths]


def build(tmp_path, sentences, order=3):
    (tmp_path / "corpus.txt").write_text("\n".join(sentences) + "\n")
    lrkit("lm", "ngram", tmp_path / "corpus.txt", "--order", order, "--out", tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


def entries(arpa):
    rows = (line.split("\t") for line in arpa.splitlines() if "\t" in line)
    return {row[1]: (0 if row[1] == "<s>" else float(row[0]), float([*row, 0][2])) for row in rows}


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize(("sentences", "vocabulary"), [(3000, 5000), (2, 5)])
def test_equals_lmplz(tmp_path, order, sentences, vocabulary):
    ours = entries(build(tmp_path, zipf_text(sentences, vocabulary), order).read_text())
    command = [program("lmplz", KENLM_TOOLS), "-o", str(order), "-S", "100M", "--discount_fallback"]
    command += ["--text", tmp_path / "corpus.txt", "-T", tmp_path]
    theirs = entries(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose([ours[k] for k in ours], [theirs[k] for k in ours], atol=1e-4)


@pytest.mark.parametrize("sentences", [["a"], ["a b", "b a a"], zipf_text(300, 20)])
@pytest.mark.parametrize("order", [2, 4, 6])
def test_even_tiny_text_gives_a_normalised_model(tmp_path, sentences, order):
    ngram = Ngram(build(tmp_path, sentences, order))
    vocabulary, context = {*" ".join(sentences).split(), "</s>", "<unk>"}, ngram.start()
    for word in [*sentences[-1].split(), "unseen", sentences[0].split()[0]]:
        total = sum(math.exp(ngram.score(context, following)[0]) for following in vocabulary)
        assert total == pytest.approx(1, abs=1e-4)
        context = ngram.score(context, word)[1]


def test_a_kaldi_text_file_loses_its_ids_and_is_normalised(tmp_path):
    (tmp_path / "text").write_text("u1 Set RED.\nu2 set blue\n")
    lrkit("lm", "ngram", tmp_path / "text", "--out", tmp_path / "kaldi.arpa")
    assert (tmp_path / "kaldi.arpa").read_text() == build(
        tmp_path, ["set red", "set blue"]
    ).read_text()


def test_sentence_markers_and_overwriting_the_text_are_refused(tmp_path):
    (tmp_path / "text").write_text("u1 <s> set red </s>\n")
    assert "markers" in lrkit("lm", "ngram", tmp_path, "--out", tmp_path / "lm", status=1).err
    lrkit("lm", "ngram", tmp_path, "--out", tmp_path / "text", status=2)
