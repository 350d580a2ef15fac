import json
import tracemalloc

import numpy as np
import pytest
import sacrebleu
from support import lrkit, write_files

from lrkit.core.errors import LrkitError
from lrkit.scoring.align import align
from lrkit.scoring.score import score


@pytest.mark.parametrize(
    ("reference", "hypothesis", "operations"),
    [("a b", "c", "DS"), ("a", "b c", "IS"), ("a a", "a", "DC"), ("a b c", "x y a", "SSS"),
     ("a b c d e", "x y z a b", "IIICCDDD"), ("", "a", "I"), ("", "", "")],
)  # fmt: skip
def test_ties_break_as_in_sclite(reference, hypothesis, operations):
    assert align([(reference.split(), hypothesis.split())]) == [operations]


def test_missing_hypotheses_are_deletions_and_extra_ones_an_error(tmp_path):
    write_files(tmp_path, ref="a one two\nb three\n", few="b THREE\n", many="a one\nc x\n")
    outcome = lrkit("score", tmp_path / "ref", tmp_path / "few", "--json")
    figures = json.loads(outcome.out)
    assert (figures["words"], figures["correct"], figures["deletions"]) == (3, 1, 2)
    assert figures["error_rate"] == pytest.approx(200 / 3)
    assert "1 of 2 utterances have no hypothesis" in outcome.err
    assert "no reference for c" in lrkit("score", tmp_path / "ref", tmp_path / "many", status=1).err


def test_braces_are_literal_and_mandarin_counts_by_character():
    assert score({"a": "A{LG} {x}"}, {"a": "a{lg} x"}).sentences[0].operations == "CS"
    assert score({"a": "今天天气 ok"}, {"a": "今天 天汽 ok"}).sentences[0].operations == "CCCSC"
    assert score({"a": "ab c"}, {"a": "a bd"}, "char").sentences[0].operations == "CCS"


def test_the_interval_agrees_with_a_plain_bootstrap():
    rng = np.random.default_rng(0)
    errors = rng.binomial(6, 0.2, 200)
    hypotheses = {str(n): "a " * (6 - wrong) for n, wrong in enumerate(errors)}
    result = score(dict.fromkeys(hypotheses, "a " * 6), hypotheses)
    plain = np.percentile(rng.choice(errors, (5000, 200)).mean(1) * 100 / 6, [2.5, 97.5])
    assert result.interval() == pytest.approx(plain, abs=0.3)


def test_a_pair_too_long_to_align_is_refused():
    with pytest.raises(LrkitError, match="talk is too long"):
        score({"talk": "a " * 100_001}, {"talk": "b " * 100_001})


@pytest.mark.parametrize("seed", range(5))
def test_bleu_is_sacrebleus(seed):
    rng = np.random.default_rng(seed)
    said, read = (
        {str(n): " ".join(rng.choice([*"abcdef"], rng.integers(1, 9))) for n in range(30)}
        for _ in range(2)
    )
    metric = sacrebleu.BLEU(max_ngram_order=1, tokenize="none")
    expected = metric.corpus_score([*read.values()], [[*said.values()]]).score
    assert score(said, read).bleu == pytest.approx(expected)


def test_precision_and_recall_of_each_word():
    words = score({"a": "set red now", "b": "red red"}, {"a": "set set now", "b": "red"}).by_word()
    assert words == {"set": (1, 2, 1), "red": (3, 1, 1), "now": (1, 1, 1)}
    assert (words["set"].precision, words["set"].recall) == (50, 100)


def test_subsets_are_scored_apart_with_their_missing_utterances(tmp_path):
    write_files(
        tmp_path, ref="a x y\nb x y\nc x\n", hyp="a x z\nc x\n", utt2subset="a NF\nb mv\nc NF"
    )
    files = tmp_path / "ref", tmp_path / "hyp"
    assert "\nNF %WER 33.33 [ 1 / 3" in lrkit("score", *files, "--out", tmp_path / "out").out
    subsets = json.loads((tmp_path / "out/result.json").read_text())["subsets"]
    assert (subsets["MV"]["deletions"], subsets["MV"]["missing"], subsets["NF"]["words"]) == (
        2,
        1,
        3,
    )


def test_an_hour_of_words_scores_in_bounded_memory():
    words = [f"w{number % 997}" for number in range(10_000)]
    tracemalloc.start()
    result = score({"talk": " ".join(words)}, {"talk": " ".join(words[5:])})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.total.errors, result.total.deletions) == (5, 5)
    assert peak < 150e6


@pytest.mark.parametrize(
    ("reference", "hypotheses", "message"),
    [
        ("r.trn:a b", "h.trn:a (u)", "r.trn:1: a trn line ends with its id"),
        ("r.trn:{ a / b (u)", "h.trn:a (u)", "r.trn:1: a { is not closed"),
        ("r.stm:f A s 2 1 a", "h.ctm:f A 0 1 a", "r.stm:1: the segment ends"),
        ("r.stm:f A s 0 1 a", "h.ctm:f 1 0 1 a", "f channel 1, only for f channel a"),
        ("r.stm:f A s 0 1 a", "h.ctm:f A 0 1 a b", "h.ctm:1: 'b' is not a confidence"),
    ],
)
def test_bad_files_are_named(tmp_path, reference, hypotheses, message):
    files = dict(given.split(":") for given in (reference, hypotheses))
    write_files(tmp_path, **files)
    assert message in lrkit("score", *(tmp_path / name for name in files), status=1).err


def test_a_decodings_ctm_scores_against_its_text(tmp_path):
    write_files(tmp_path, ref="u (a) b c\nv d\n", ctm="u 1 1 .5 x 0.2\nu 1 0 .5 (a) 0.9\n")
    figures = json.loads(lrkit("score", tmp_path / "ref", tmp_path / "ctm", "--json").out)
    assert (figures["correct"], figures["deletions"], figures["missing"]) == (1, 2, 1)
    assert figures["nce"] == pytest.approx(1 + np.log2(0.9 * 0.8) / 2)


def test_stm_labels_are_subsets_and_optional_words_split_into_characters(tmp_path):
    files = {"stm": "f A s 0 1 <O,NF> ab (uh)\nf A s 1 2 <O> { c / d }", "ctm": "f a 0 1 ab"}
    write_files(tmp_path, **files)
    out = lrkit("score", *(tmp_path / name for name in files), "--unit", "char").out
    assert "\nNF %CER 0.00 [ 0 / 4" in out and "\nO %CER 20.00 [ 1 / 5" in out


def test_the_view_keeps_text_as_text(tmp_path):
    write_files(tmp_path, ref="u [red]a 今 b\n", hyp="u [red]a \x1b[2j b c\n")
    out = lrkit("score", tmp_path / "ref", tmp_path / "hyp", "--show", 1).out
    assert out.splitlines()[:4] == [
        "u  2 wrong of 3",
        "ref  [red]a 今      b *",
        "hyp  [red]a \\x1b[2j b c",
        "            S         I",
    ]


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("u1,set {0} now\nu2,lay blue", "CSV"),
        ('"u1";"set {0} now"\n"u2";"lay blue"', "CSV"),
        ("u1 | set {0} now\nu2 | lay blue", "CSV"),
        ('u1\t"set {0} now"\nu2\t"lay blue"', "quotation marks"),
        ("u1\tann\tset {0} now\nu2\tbob\tlay blue", "more than two columns"),
        ("set {0} now\nLay blue", "no ids"),
        ("set {0} now (u1)\nlay blue (u2)", "looks like trn"),
        ("Datei\tSatz\nu1\tset {0} now\nu2\tlay blue", "line 1 seems to be a header"),
    ],
)
def test_what_is_not_kaldi_text_is_not_scored_as_it(tmp_path, layout, cause):
    write_files(tmp_path, ref=layout.format("red"), hyp=layout.format("green"))
    assert cause in lrkit("score", tmp_path / "ref", tmp_path / "hyp", status=1).err


@pytest.mark.parametrize(
    ("reference", "options"),
    [
        ("Utt_ID\tReference\nu1\tset red now\nu2\tlay blue", ()),
        ("\u200bu1\u00a0set\u00a0r\u00aded now\nu2 lay \u200b blue", ()),
        ("u1 set red now\nsecond lay blue\nthird", ("--ref-format", "text")),
    ],
)
def test_a_header_and_invisible_characters_are_no_errors(tmp_path, reference, options):
    second = "second" if options else "u2"
    write_files(tmp_path, ref=reference, hyp=f"id text\nu1 set green now\n{second} lay blue")
    out = lrkit("score", tmp_path / "ref", tmp_path / "hyp", *options).out
    assert "%WER 20.00 [ 1 / 5" in out
