import subprocess

import numpy as np
import pytest
from support import lrkit, program, write_files

from lrkit.lm.corpus import read_sentences
from lrkit.text.normalize import TextSettings

kenlm = pytest.importorskip("kenlm", reason="needs KenLM; utils/kenlm.sh builds it")
KENLM_TOOLS = "KenLM's source package (utils/references.sh builds it)"


def zipf_text(sentences, vocabulary):
    rng = np.random.default_rng(sentences)
    lengths = rng.integers(1, 12, sentences)
    return [" ".join(f"w{n}" for n in rng.zipf(1.3, size) % vocabulary) for size in lengths]


def letter_text(seed):
    """Few different tokens, so that single n-grams move the discounts."""
    rng = np.random.default_rng(seed)
    letters = (rng.zipf(1.6, size) % 26 for size in rng.integers(1, 30, 4 + 3 * seed))
    return [" ".join(chr(ord("a") + n) for n in row) for row in letters]


def build(tmp_path, sentences, order=3, *options):
    (tmp_path / "corpus.txt").write_text("\n".join(sentences) + "\n")
    out = tmp_path / "lm.arpa"
    lrkit("lm", "ngram", tmp_path / "corpus.txt", "--order", order, "--out", out, *options)
    return out


def entries(arpa):
    rows = (line.split("\t") for line in arpa.splitlines() if "\t" in line)
    return {row[1]: (0 if row[1] == "<s>" else float(row[0]), float([*row, 0][2])) for row in rows}


def assert_equals_lmplz(tmp_path, sentences, order, *options):
    arpa = build(tmp_path, sentences, order, *options)
    command = [program("lmplz", KENLM_TOOLS), "-o", str(order), "-S", "20M", "--discount_fallback"]
    command += ["--vocab_estimate", "1000", "--sort_block", "1M", "-T", tmp_path, *options]
    command += ["--text", tmp_path / "corpus.txt"]
    theirs = entries(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    ours = entries(arpa.read_text())
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose([ours[k] for k in ours], [theirs[k] for k in ours], atol=1e-5)
    assert kenlm.Model(str(arpa)).order == order


@pytest.mark.parametrize("order", range(2, 7))
@pytest.mark.parametrize(("sentences", "vocabulary"), [(700, 5000), (2, 5), (1, 1)])
def test_equals_lmplz(tmp_path, order, sentences, vocabulary):
    assert_equals_lmplz(tmp_path, zipf_text(sentences, vocabulary), order)


@pytest.mark.parametrize("seed", range(10))
def test_equals_lmplz_on_characters(tmp_path, seed):
    assert_equals_lmplz(tmp_path, letter_text(seed), 2 + seed % 5)


@pytest.mark.parametrize(
    ("order", "counts"),
    [(2, "0 1"), (3, "0 0 1"), (3, "1"), (4, "2 2 3"), (6, "0 1 2"), (3, "0 9999")],
)
@pytest.mark.parametrize("sentences", [zipf_text(400, 2000), letter_text(9)])
def test_equals_lmplz_when_pruned(tmp_path, sentences, order, counts):
    assert_equals_lmplz(tmp_path, sentences, order, "--prune", *counts.split())


def test_a_discount_of_zero_is_kept_unless_it_leaves_nothing_to_back_off_with(tmp_path):
    # Two bigrams are seen once, two twice and four three times: nothing is taken from "b </s>".
    sentences = ["a", *["b"] * 2, *["c", "d"] * 3]
    assert kenlm.Model(str(build(tmp_path, sentences, 2))).score("b b") > -10
    assert_equals_lmplz(tmp_path, ["c d d c", "d", "d", "a"], 2)


def test_an_upper_case_unk_in_the_text_is_the_unknown_word(tmp_path):
    arpa = build(tmp_path, ["a <unk>"], 2, "--config", "lite", "--set", "text.case=upper")
    assert "A <unk>" in entries(arpa.read_text()) and "<UNK>" not in arpa.read_text()


def test_the_ways_of_a_large_text_give_the_same_file(tmp_path, monkeypatch):
    small = build(tmp_path, zipf_text(200, 50)).read_text()
    (tmp_path / "lm.arpa").unlink()
    for name in "kneser_ney.PACKED_BITS", "arpa_writer.BLOCK", "corpus.BATCH":
        monkeypatch.setattr(f"lrkit.lm.{name}", 7)
    assert build(tmp_path, zipf_text(200, 50)).read_text() == small


@pytest.mark.parametrize("sentences", [["a"], ["a b", "b a a"], zipf_text(300, 20)])
@pytest.mark.parametrize(("order", "prune"), [(2, "0"), (4, "0"), (6, "0"), (3, "0,1"), (3, "2")])
def test_even_tiny_text_gives_a_normalised_model(tmp_path, sentences, order, prune):
    arpa = build(tmp_path, sentences, order, "--prune", prune)
    vocabulary = {gram for gram in entries(arpa.read_text()) if " " not in gram} - {"<s>"}
    model, history = kenlm.Model(str(arpa)), ""
    for word in [*sentences[-1].split(), "unseen", sentences[0].split()[0]]:
        before = model.score(history, eos=False)
        total = sum(10 ** (model.score(f"{history} {w}", eos=False) - before) for w in vocabulary)
        assert total == pytest.approx(1, abs=1e-4)
        history += f" {word}"


def test_fixed_discounts_are_said_in_one_line(tmp_path):
    write_files(tmp_path, letters="a b c\n")
    said = lrkit("lm", "ngram", tmp_path / "letters", "--out", tmp_path / "lm.arpa").err
    assert said.count("too little") == 1 and "order 1, 2, 3; using 0.5, 1 and 1.5" in said


@pytest.mark.parametrize(
    "rule",
    [
        TextSettings(),
        TextSettings(case="upper", apostrophes="all"),
        TextSettings(punctuation="keep"),
    ],
)
def test_normalising_each_word_once_equals_normalising_each_line(tmp_path, rule):
    rng, letters = np.random.default_rng(0), list("aeΣßİ今'’-.\u0301\u00a0\u2028\t  ")
    lines = ["".join(rng.choice(letters, size)) for size in rng.integers(0, 9, 2000)]
    write_files(tmp_path, lines="\n".join(lines))
    assert read_sentences(tmp_path / "lines", rule) == list(
        filter(None, map(rule.normalize, lines))
    )


def test_several_texts_count_as_one(tmp_path):
    sentences, out = zipf_text(40, 30), tmp_path / "parts.arpa"
    write_files(tmp_path, one="\n".join(sentences[:9]), two="\n".join([*sentences[9:], "..."]))
    said = lrkit("lm", "ngram", tmp_path / "one", tmp_path / "two", "--out", out).err
    assert "two: leaving out the lines that have no words: 1" in said
    assert out.read_text() == build(tmp_path, sentences).read_text()


def test_it_is_up_to_date_until_the_sentences_order_or_pruning_change(tmp_path):
    write_files(tmp_path, lines="Set red.\nset blue\n")
    out = tmp_path / "made"
    runs = [[], ["--prune", 0], ["--prune", 0, 1], ["--prune", "0 1 1"], [], ["--order", 2]]
    said = [lrkit("lm", "ngram", tmp_path / "lines", "--out", out, *run).err for run in runs]
    assert ["up to date" in text for text in said] == [False, True, False, True, False, False]


@pytest.mark.parametrize(
    ("counts", "cause"), [("1 0", "may not fall"), ("0 0 1 1", "only 3"), ("-1", "whole numbers")]
)
def test_impossible_pruning_is_refused(tmp_path, counts, cause):
    assert (
        cause
        in lrkit("lm", "ngram", "a", "--out", tmp_path / "lm", "--prune", counts, status=2).err
    )


def test_a_kaldi_text_file_loses_its_ids_and_is_normalised(tmp_path):
    (tmp_path / "text").write_text("u1 Set RED.\nu2 set blue\n")
    lrkit("lm", "ngram", tmp_path / "text", "--out", tmp_path / "kaldi.arpa")
    assert (tmp_path / "kaldi.arpa").read_text() == build(
        tmp_path, ["set red", "set blue"]
    ).read_text()


def test_sentence_markers_and_overwriting_the_text_are_refused(tmp_path):
    (tmp_path / "text").write_text("u1 <s> set red </s>\n")
    assert "markers" in lrkit("lm", "ngram", tmp_path, "--out", tmp_path / "lm", status=1).err
    refusal = lrkit("lm", "ngram", tmp_path, "--out", tmp_path / "text", "--overwrite", status=2)
    assert "is one of the texts" in refusal.err
    assert (tmp_path / "text").read_text() == "u1 <s> set red </s>\n"
