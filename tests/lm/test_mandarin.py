import json

import pytest
from support import lrkit, sentence_score, write_files

from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer
from lrkit.text.tokens import Tokenizer, TokenSettings

SEGMENTED = ["今天 各地 天气 晴好", "明天 各地 有 雨", "今天 天气 很 好"]
UNSEGMENTED = [sentence.replace(" ", "") for sentence in SEGMENTED]


@pytest.mark.parametrize(
    ("lm_text", "model_text", "unit", "words"),
    [
        (UNSEGMENTED, UNSEGMENTED, "char", "明 天 天 气 很 好"),
        (UNSEGMENTED, UNSEGMENTED, "sentencepiece", "明 天 天 气 很 好"),
        (UNSEGMENTED, SEGMENTED, "word", "明 天 天 气 很 好"),
        (SEGMENTED, SEGMENTED, "word", "明天 天气 很 好"),
        (SEGMENTED, SEGMENTED, "char", "明天 天气 很 好"),
    ],
)
def test_any_tokens_get_kenlms_score(lm_text, model_text, unit, words, tmp_path):
    kenlm = pytest.importorskip("kenlm")
    write_files(tmp_path, lines="\n".join(lm_text))
    lrkit("lm", "ngram", tmp_path / "lines", "--out", arpa := tmp_path / "lm.arpa")
    tokenizer = Tokenizer.build(TokenSettings(unit=unit, size=30), model_text)
    scorer = NgramScorer(Ngram(arpa), tokenizer, " ".join(model_text).split())
    tokens = tokenizer.encode("明天 天气 很 好" if model_text is SEGMENTED else "明天天气很好")
    expected = kenlm.Model(str(arpa)).score(words) * 2.302585
    assert sentence_score(scorer, tokens) == pytest.approx(expected, abs=1e-3)
    assert ", 0 unknown" in lrkit("lm", "ppl", tmp_path / "lines", "--lm", arpa).out


def test_mandarin_is_scored_by_character_unasked(tmp_path):
    write_files(tmp_path, ref="a 今天天气晴好\n", hyp="a 明天 天气晴\n")
    files = tmp_path / "ref", tmp_path / "hyp"
    assert "%CER 33.33 [ 2 / 6" in lrkit("score", *files).out
    assert json.loads(lrkit("score", *files, "--unit", "word", "--json").out)["unit"] == "word"


def test_one_unsegmented_text_makes_it_an_lm_of_characters(tmp_path):
    write_files(tmp_path, train=UNSEGMENTED[0], more="\n".join(SEGMENTED * 9))
    lrkit("lm", "ngram", tmp_path / "train", tmp_path / "more", "--out", tmp_path / "lm.arpa")
    assert "今天" not in (tmp_path / "lm.arpa").read_text()
