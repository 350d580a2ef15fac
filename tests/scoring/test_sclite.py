"""Every report must be sclite's own file, byte for byte."""

import json
import random
import re
import subprocess

import pytest
from support import lrkit, program, write_files

from lrkit.scoring import align

REPORTS = "sys", "raw", "pra", "dtl"
WORDS, CHARACTERS = ["a", "bb", "Ccc", "a'b"], [*"今天气好"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sctk(command, **options):
    command = [program("sctk", "Debian's sctk"), *command.split()]
    return subprocess.run(command, check=True, capture_output=True, timeout=60, **options).stdout


def assert_same_reports(folder, reference, hypotheses, theirs="", ours="", reports=REPORTS):
    forms = reference[-3:], hypotheses[-3:]
    ids = "-i rm" if forms[0] == "trn" else ""
    files = f"-r {reference} {forms[0]} -h {hypotheses} {forms[1]}"
    sctk(f"sclite {files} {ids} -e utf-8 {theirs} -f 0 -o sum rsum pra dtl")
    lrkit("score", reference, hypotheses, "--out", "out", *ours.split())
    for report in reports:
        got, wanted = folder / f"out/result.{report}", folder / f"{hypotheses}.{report}"
        for line, expected in zip(*(p.read_text().split("\n") for p in (got, wanted)), strict=True):
            assert line == expected, report


def write_trn(path, count, sentence, speakers=("s1", "s2", "speaker3")):
    names = sorted(f"{speakers[n % len(speakers)]}-{n:05}" for n in range(count))
    path.write_text("".join(f"{sentence()} ({name})\n" for name in names))


def plain(rng, words, longest, space=" "):
    return space.join(rng.choices(words, k=rng.randint(0, longest)))


def marked(rng, words, depth=2, shortest=0):
    def item():
        kind = rng.random()
        if kind < 0.25 and depth:
            ways = (marked(rng, words, depth - 1, 1) for _ in range(rng.randint(2, 3)))
            return "{ " + " / ".join("@" if rng.random() < 0.25 else way for way in ways) + " }"
        return f"({rng.choice(words)})" if kind > 0.8 else rng.choice(words)

    return " ".join(item() for _ in range(rng.randint(shortest, 2 if shortest else 6)))


@pytest.mark.parametrize(
    ("words", "count", "longest", "theirs", "ours"),
    [
        (WORDS[:2], 2000, 12, "", ""),
        (WORDS, 2000, 20, "", ""),
        (["a", "b" * 30, "c" * 9], 30, 150, "", ""),
        (WORDS, 300, 8, "-c", "--unit char"),
        (CHARACTERS, 500, 20, "-c NOASCII", ""),
    ],
    ids=["ties", "words", "wrapped", "letters", "mandarin"],
)
def test_random_pairs(tmp_path, words, count, longest, theirs, ours):
    rng, space = random.Random(1), "" if words is CHARACTERS else " "
    for name in "ref.trn", "hyp.trn":
        write_trn(tmp_path / name, count, lambda: plain(rng, words, longest, space))
    assert_same_reports(tmp_path, "ref.trn", "hyp.trn", theirs, ours)


def test_an_utterance_aligned_in_blocks_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(align, "BATCH_CELLS", 1)
    monkeypatch.setattr(align, "DIAGONALS", 7)
    rng = random.Random(0)
    for name in "ref.trn", "hyp.trn":
        write_trn(tmp_path / name, 30, lambda: plain(rng, WORDS, 60))
    assert_same_reports(tmp_path, "ref.trn", "hyp.trn")


@pytest.mark.parametrize("length", [60, 63, 67, 70, 74, 85, 121])
def test_a_long_system_name_widens_the_table(tmp_path, length):
    name = "h" * length + ".trn"
    write_files(tmp_path, **{"ref.trn": "a b (s-1)\nc (t-1)\n", name: "a (s-1)\nc d (t-1)\n"})
    assert_same_reports(tmp_path, "ref.trn", name)


def test_a_speaker_without_words(tmp_path):
    texts = {"ref.trn": "a b (s-1)\n(t-1)\nc (u-1)\n", "hyp.trn": "a (s-1)\nc d (t-1)\nc (u-1)\n"}
    assert_same_reports(write_files(tmp_path, **texts), "ref.trn", "hyp.trn")


@pytest.mark.parametrize("both", [False, True], ids=["reference", "both"])
@pytest.mark.parametrize(
    ("words", "theirs", "ours"),
    [
        (WORDS[:3], "-D", ""),
        (WORDS[:3], "", "--markup alternatives"),
    ],
    ids=["all", "alternatives"],
)
def test_alternatives_and_optional_words(tmp_path, both, words, theirs, ours):
    rng = random.Random(0)
    write_trn(tmp_path / "ref.trn", 500, lambda: marked(rng, words))
    write_trn(
        tmp_path / "hyp.trn", 500, lambda: marked(rng, words, 1) if both else plain(rng, words, 6)
    )
    assert_same_reports(tmp_path, "ref.trn", "hyp.trn", theirs, ours)


@pytest.mark.parametrize("kind", ["bare", "confidences", "alternatives"])
def test_stm_with_ctm(tmp_path, kind):
    """With gaps, overlaps, ignored stretches, and words whose middle is a segment's end."""
    rng, stm, ctm = random.Random(0), [';; LABEL "NF" "Near" "Near-frontal"'], []
    for channel in (f"Rec{n} {side}" for n in range(8) for side in "AB"):
        for start in range(0, 200, 10):
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if rng.random() < 0.1 else marked(rng, WORDS)
            times = f"{start / 10} {(start + rng.randint(5, 13)) / 10}"
            labels = rng.choice(["<O,NF>", "<O>", ""])
            stm.append(f"{channel} S{rng.randint(1, 3)} {times} {labels} {text}")
        for start in sorted(rng.sample(range(210), 70)):
            row = f"{channel} {start / 10} {rng.choice([0.1, 0.2, 0.4])}"
            words = rng.choices([*WORDS, "(a)"], k=2)
            if kind == "alternatives" and rng.random() < 0.1:
                ctm += [f"{channel} * * <ALT_BEGIN>", f"{row} {words[0]}", f"{channel} * * <ALT>"]
                ctm += [f"{row} {words[1]}", f"{channel} * * <ALT_END>"]
            else:
                ctm.append(f"{row} {words[0]} {f'{rng.random():.2f}' * (kind == 'confidences')}")
    write_files(tmp_path, **{"ref.stm": "\n".join([*stm, ""]), "hyp.ctm": "\n".join([*ctm, ""])})
    assert_same_reports(tmp_path, "ref.stm", "hyp.ctm", "-D")


@pytest.mark.parametrize("seed", range(3))
def test_the_matched_pairs_test_is_sc_stats(tmp_path, seed):
    rng = random.Random(seed)
    said = [rng.choices("abcdefgh", k=rng.randint(1, 15)) for _ in range(150)]
    for name, rate in ("ref", 0), ("one", 0.15), ("two", 0.2):
        lines = (
            " ".join(w if rng.random() >= rate else rng.choice(["", "x", f"{w} y"]) for w in words)
            for words in said
        )
        write_trn(tmp_path / f"{name}.trn", len(said), lines.__next__)
    paths = b"".join(
        sctk(f"sclite -r ref.trn trn -h {name}.trn trn -i rm -f 0 -o sgml stdout")
        for name in ("one", "two")
    )
    report = sctk("sc_stats -p -t mapsswe -v -n -", input=paths).decode()
    segments, z = re.search(r"# segs: (\d+).*Z Stat: ([-\d.]+)", report).groups()
    ours = json.loads(lrkit("score", "ref.trn", "one.trn", "--against", "two.trn", "--json").out)
    assert ours["against"]["segments"] == int(segments)
    assert ours["against"]["z"] == pytest.approx(float(z), abs=6e-4)
