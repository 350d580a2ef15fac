import gzip
import math
import subprocess

import numpy as np
import pytest
from support import lrkit, program, sentence_score

from lrkit.core.errors import LrkitError
from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer
from lrkit.text.tokens import Tokenizer, TokenSettings

kenlm = pytest.importorskip("kenlm", reason="needs KenLM; utils/kenlm.sh builds it")
KENLM_TOOLS = "KenLM's source package (utils/references.sh builds it)"


def zipf_text(sentences, vocabulary):
    rng = np.random.default_rng(sentences)
    lengths = rng.integers(1, 12, sentences)
    return [" ".join(f"w{n}" for n in rng.zipf(1.3, size) % vocabulary) for size in lengths]


def build(tmp_path, sentences, order=3):
    (tmp_path / "corpus.txt").write_text("\n".join(sentences) + "\n")
    lrkit("lm", "ngram", tmp_path / "corpus.txt", "--order", order, "--out", tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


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
    with pytest.raises(LrkitError, match=r"lm\.arpa: cannot read it"):
        Ngram(arpa)
