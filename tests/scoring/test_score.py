import json
import random
import re
import subprocess

import numpy as np
import pytest
import sacrebleu
from support import lrkit, program, write_files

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


def test_reports_equal_sclites_on_random_pairs(tmp_path):
    rng, names = random.Random(0), [f"s{n % 3}-{n:04}" for n in range(1500)]
    for side in "ref", "hyp":
        texts = {
            n: " ".join(rng.choices(["a", "bb", "ccc"], k=rng.randint(1, 9))) for n in sorted(names)
        }
        (tmp_path / side).write_text("".join(f"{n} {text}\n" for n, text in texts.items()))
        (tmp_path / f"{side}.trn").write_text(
            "".join(f"{text} ({n})\n" for n, text in texts.items())
        )
    lrkit("score", tmp_path / "ref", tmp_path / "hyp", "--out", tmp_path)
    options = "sclite -r ref.trn trn -h hyp.trn trn -i rm -o sum rsum pra dtl".split()  # noqa: SIM905
    subprocess.run([program("sctk", "Debian's sctk"), *options], cwd=tmp_path, check=True)

    def lines(name, pattern):
        found = (
            line for line in (tmp_path / name).read_text().splitlines() if re.search(pattern, line)
        )
        return [line.replace("|", " ").split() for line in found]

    for report, pattern in {
        "sys": r"\| *(s\d|Sum|Mean|S\.D|Median)",
        "raw": r"\| *(s\d|Sum|Mean|S\.D|Median)",
        "pra": "^(id|Scores|REF|HYP|Eval):",
        "dtl": "^Percent|words  |->|Total  ",
    }.items():
        assert lines(f"result.{report}", pattern) == lines(f"hyp.trn.{report}", pattern) != []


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
        score({"talk": "a " * 30_000}, {"talk": "b " * 30_000})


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
