"""ARPA files, as KenLM and lrkit's own reader see them."""

import bz2
import gzip
import lzma
import math
import sys
from itertools import product

import numpy as np
import pytest

from lrkit.core.errors import LrkitError
from lrkit.lm import ngram as ngram_module
from lrkit.lm.arpa_reader import ArpaModel
from lrkit.lm.ngram import KenlmModel, Ngram

ARPA = """\\data\\
ngram 1=5
ngram 2=3
ngram 3=1

\\1-grams:
-1.5\t<unk>\t0
-99\t<s>\t-0.25
-0.5\t</s>\t0
-0.75\tset\t-0.125
-1\tred\t0

\\2-grams:
-0.2\t<s> set\t-0.1
-0.3\tset red\t0
-0.4\tred </s>\t0

\\3-grams:
-0.05\t<s> set red

\\end\\
"""


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm", reason="needs KenLM; utils/kenlm.sh builds it")


@pytest.fixture
def no_kenlm(monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)


@pytest.fixture(params=["kenlm", "no_kenlm"])
def reader(request):
    request.getfixturevalue(request.param)


def random_arpa(rng, order, words, gaps):
    """Every context is listed. With `gaps`, a few n-grams lack their suffix, as after SRILM."""
    sections = [[(word,) for word in words]]
    for _ in range(order - 1):
        shorter = set(sections[-1])
        grown = [(*context, word) for context, word in product(sections[-1], words)]
        kept = [g for g in grown if rng.random() < (0.6 if g[1:] in shorter else 0.02 * gaps)]
        sections.append([kept[n] for n in rng.permutation(len(kept))])
    lines = ["\\data\\", *(f"ngram {n}={len(rows)}" for n, rows in enumerate(sections, 1))]
    for n, rows in enumerate(sections, 1):
        lines += ["", f"\\{n}-grams:"]
        for row in rows:
            backoff = f"\t{rng.uniform(-1, 0.2):.8g}" if n < order and rng.random() < 0.7 else ""
            lines.append(f"{-rng.uniform(1, 5):.8g}\t{' '.join(row)}{backoff}")
    return "\n".join([*lines, "", "\\end\\", ""])


@pytest.mark.parametrize("order", range(2, 7))
@pytest.mark.parametrize(("unknown", "gaps"), [(["<unk>"], False), ([], False), (["<unk>"], True)])
def test_scores_are_kenlms_to_the_last_bit(tmp_path, kenlm, order, unknown, gaps):
    rng, words = np.random.default_rng(order), ["a", "café", "no\xa0break", "字", "</s>", "<s>"]
    (path := tmp_path / "lm.arpa").write_text(random_arpa(rng, order, words + unknown, gaps))
    asked = [*words, "<unk>", "unseen"]
    steps = rng.choice(asked, (12, 300), p=[0.16] * 6 + [0.02] * 2).tolist()

    def walk(model):
        contexts, scores = [model.start(), model.no_context()] * 150, []
        for step in steps:
            scores.append(model.scores(contexts, step))
            assert model.score(contexts[0], step[0])[0] == scores[-1][0]
            contexts = model.contexts_after(contexts, step)
        return np.array(scores).tolist(), [word in model for word in asked], len(set(contexts))

    ours, theirs = walk(ArpaModel(path)), walk(KenlmModel(path))
    assert ours[:2] == theirs[:2]
    assert ours[2] <= theirs[2]  # it tells apart no more contexts, so searches merge as much


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
@pytest.mark.parametrize("text", [ARPA, "\ufeff" + ARPA.replace("\n", " \r\n")], ids=["", "edited"])
def test_a_compressed_file_reaches_the_reader_unpacked(tmp_path, reader, monkeypatch, module, text):
    (path := tmp_path / "lm").write_bytes(module.compress(text.encode()))
    read, seen = ngram_module._read_model, []
    monkeypatch.setattr(
        ngram_module, "_read_model", lambda file: seen.append(file.read_text()) or read(file)
    )
    ngram = Ngram(path)
    assert seen[0].split() == ARPA.split() and ngram.vocabulary == ["red", "set"]
    assert ngram.score(ngram.start(), "red")[0] == pytest.approx(-1.25 * math.log(10))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(LrkitError, match=r"lm: cannot read it.*ended before"):
        Ngram(path)


def test_without_kenlm_a_binary_says_how_to_get_it(tmp_path, no_kenlm):
    (path := tmp_path / "lm.bin").write_bytes(b"mmap lm http://kheafield.com/code format version 5")
    with pytest.raises(LrkitError, match=r"lm\.bin: .*needs KenLM.*utils/kenlm\.sh"):
        Ngram(path)


def odd_arpa(tmp_path, changes):
    text = ARPA
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "odd.arpa").write_bytes(text.encode())
    return tmp_path / "odd.arpa"


TRIGRAMS = ARPA[ARPA.index("\\3-grams") : ARPA.index("\\end")]
BIGRAMS = ARPA[ARPA.index("\\2-grams") : ARPA.index("\\3-grams")]
READABLE = {
    "as it is": {},
    "zero backoffs omitted": {"\t0\n": "\n"},
    "byte order mark": {"\\data": "\ufeff\\data"},
    "bare CR": {"\n": "\r"},
    "spaces at the ends": {"\n": " \n"},
    "CRLF": {"\n": "\r\n"},
    "comments first": {"\\data": "\n# made elsewhere\n\\data"},
    "<s> at 0": {"-99": "0"},
    "<s> <s>": {"2=3": "2=4", "-0.2\t<s>": "-1\t<s> <s>\t0\n-0.2\t<s>"},
    "no <unk>": {"1=5": "1=4", "-1.5\t<unk>\t0\n": ""},
    "<UNK>": {"<unk>": "<UNK>"},
    "padded header": {"ngram 1=5": "ngram  1=        5"},
    "no blank line before the end": {"\n\n\\end": "\n\\end"},
    "empty top order": {"3=1\n": "3=1\nngram 4=0\n", "\\end": "\\4-grams:\n\n\\end"},
}
UNREADABLE = {
    "text first": ({"\\data": "made elsewhere\n\\data"}, "made elsewhere"),
    "iARPA": ({"\\data": "iARPA\n\\data"}, "iARPA"),
    "blmt": ({"\\data\\": "blmt 3 5 3 1"}, "IRSTLM|blmt"),
    "no <s>": ({"<s>": "<b>"}, "missing <s>"),
    "no </s>": ({"</s>": "<e>"}, "missing </s>"),
    "positive": ({"-0.75": "0.75"}, "positive log probability"),
    "NaN backoff": ({"-0.125": "NaN"}, "NaN"),
    "infinite backoff": ({"-0.125": "-inf"}, "backoff"),
    "backoff at the top": ({"<s> set red": "<s> set red\t-0.5"}, "backoff"),
    "word without a unigram": ({"red </s>": "blue </s>"}, "blue"),
    "absent context": ({"<s> set red": "red set red"}, "context"),
    "text last": ({"\\end\\\n": "\\end\\\nthe end\n"}, "the end"),
    "fewer than counted": ({"2=3": "2=4"}, "3-grams"),
    "more than counted": ({"2=3": "2=2"}, "red.</s>"),
    "cut short": ({TRIGRAMS + "\\end\\\n": ""}, "end of file"),
}
BEYOND_KENLM = {
    "unigrams alone": (
        {"ngram 2=3\nngram 3=1\n": "", BIGRAMS + TRIGRAMS: "", "\t-0.25": "", "\t-0.125": ""},
        "bigram",
    ),
    "order 7": (
        {
            "3=1\n": "3=1\n" + "".join(f"ngram {n}=0\n" for n in range(4, 8)),
            "\\end": "".join(f"\\{n}-grams:\n" for n in range(4, 8)) + "\\end",
        },
        "order 7",
    ),
    "spaces for tabs": ({"\t": " "}, "tab"),
    "space before a backoff": ({"set\t-0.125": "set -0.125"}, "tab"),
}


@pytest.mark.parametrize("oddity", READABLE)
def test_other_toolkits_arpa_files_are_read(tmp_path, reader, oddity):
    ngram, scores = Ngram(odd_arpa(tmp_path, READABLE[oddity])), []
    context = ngram.start()
    for word in "set", "red", "set", "</s>":
        score, context = ngram.score(context, word)
        scores.append(score / math.log(10))
    assert scores == pytest.approx([-0.2, -0.05, -0.75, -0.125 - 0.5])


@pytest.mark.parametrize("oddity", UNREADABLE)
def test_a_faulty_arpa_file_is_named_with_the_cause(tmp_path, reader, oddity):
    changes, cause = UNREADABLE[oddity]
    with pytest.raises(LrkitError, match=rf"(?is)odd\.arpa: .*{cause}"):
        Ngram(odd_arpa(tmp_path, changes))


@pytest.mark.parametrize("oddity", BEYOND_KENLM)
def test_what_only_kenlm_refuses(tmp_path, kenlm, oddity):
    changes, cause = BEYOND_KENLM[oddity]
    path = odd_arpa(tmp_path, changes)
    with pytest.raises(LrkitError, match=rf"(?is)odd\.arpa: .*{cause}"):
        Ngram(path)
    model = ArpaModel(path)
    expected = -0.75 if oddity == "unigrams alone" else -0.2
    assert model.score(model.start(), "set")[0] == pytest.approx(expected)
