import gzip
import math
import subprocess

import kenlm
import numpy as np
import pytest
from support import lrkit, program

from lrkit.core.errors import LrkitError
from lrkit.lm.ngram import Ngram, NgramScorer
from lrkit.text.tokens import END, Tokenizer, TokenSettings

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


def sentence_score(scorer, tokens):
    state, total = scorer.start(), 0.0
    for token in tokens:
        total += state.scores[token]
        (state,) = scorer.extend([state], [token])
    return total + state.scores[END]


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


@pytest.mark.parametrize("unit", ["char", "word", "sentencepiece"])
def test_token_scores_add_up_to_kenlms_sentence_score(tmp_path, unit):
    sentences = zipf_text(200, 30)
    arpa, tokenizer = (
        build(tmp_path, sentences),
        Tokenizer.build(TokenSettings(unit=unit, size=40), sentences),
    )
    scorer, reference = NgramScorer(Ngram(arpa), tokenizer, ["w1"]), kenlm.Model(str(arpa))
    for sentence in sentences[:20]:
        expected = reference.score(sentence) * math.log(10)
        assert sentence_score(scorer, tokenizer.encode(sentence)) == pytest.approx(
            expected, abs=1e-3
        )


def test_other_forms_and_letter_case_score_the_same(tmp_path):
    sentences = zipf_text(200, 30)
    arpa, tokenizer = build(tmp_path, sentences), Tokenizer.build(TokenSettings(), sentences)
    (tmp_path / "lm.gz").write_bytes(gzip.compress(arpa.read_bytes()))
    (tmp_path / "upper.arpa").write_text(arpa.read_text().replace("w", "W"))
    subprocess.run([program("build_binary", KENLM_TOOLS), arpa, tmp_path / "lm.bin"], check=True)
    scores = [
        sentence_score(
            NgramScorer(Ngram(tmp_path / name), tokenizer, ["w1"]), tokenizer.encode("w2 ww w1")
        )
        for name in ("lm.arpa", "lm.gz", "upper.arpa", "lm.bin")
    ]
    assert scores == pytest.approx([scores[0]] * 4)


def test_running_words_together_does_not_pay(tmp_path):
    sentences = zipf_text(200, 30)
    tokenizer = Tokenizer.build(TokenSettings(), sentences)
    scorer = NgramScorer(Ngram(build(tmp_path, sentences)), tokenizer, ["w1"])
    apart, merged = (
        sentence_score(scorer, tokenizer.encode(t)) for t in ("w9 w17 w23", "w9w17w23")
    )
    assert apart > merged


def test_an_lm_of_other_units_or_a_damaged_one_is_refused(tmp_path):
    arpa = build(tmp_path, ["s e t", "r e d"])
    with pytest.raises(LrkitError, match="knows only 0"):
        Ngram(arpa).matching_case(["set", "red"])
    arpa.write_text(arpa.read_text()[:150])
    with pytest.raises(LrkitError, match=r"lm\.arpa: KenLM cannot read it"):
        Ngram(arpa)


def test_sentence_markers_and_overwriting_the_text_are_refused(tmp_path):
    (tmp_path / "text").write_text("u1 <s> set red </s>\n")
    assert "markers" in lrkit("lm", "ngram", tmp_path, "--out", tmp_path / "lm", status=1).err
    lrkit("lm", "ngram", tmp_path, "--out", tmp_path / "text", status=2)
