import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from conftest import built_once
from faults import TRIES, differences_after_faults
from support import ROOT, ffmpeg, lrkit, pad_to_one_size_and_time, tiny_options

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.experiment.model_dir import KEYWORDS
from lrkit.kws.methods import open_method
from lrkit.kws.methods.base import Evidence
from lrkit.kws.methods.ctc import ByCtc
from lrkit.kws.methods.spotter import chain, lay_out
from lrkit.kws.search import KeywordSearch
from lrkit.media.video import FRAME_RATE, Video

SPOTTER = [
    "kws={split: null, test_phonemes: 4, epochs: 20, batch_videos: 6, word_times: true}",
    "kws.network={width: 24, dropout: 0, keywords: {width: 16, vector: 12}}",
    "kws.optimizer={kind: muon, recurrent: true, learning_rate: 0.01}",
    "kws.phases={all: {freeze: [frontend]}}",
]
SLACK = 2 / FRAME_RATE


@pytest.fixture(scope="session")
def spotter(trained, tmp_path_factory):
    def build(out):
        data = "--train", trained / "data/train", "--dev", trained / "data/dev"
        start = "--init", trained / "exp/lite", "--lexicon", trained / "data/lexicon.txt"
        lrkit("kws", "train", *tiny_options(*SPOTTER), *data, *start, "--out", out)

    return built_once("spotter", tmp_path_factory, build)


@pytest.fixture(scope="module")
def talk(corpus, tmp_path_factory):
    """The test clips as one video, and its timed words."""
    clips, words, start = read_data_dir(corpus / "data/test"), [], 0
    for clip in clips:
        words += [w._replace(start=start + w.start, end=start + w.end) for w in clip.words]
        start += (len(list(Video(Path(clip.video)))) + 10) / FRAME_RATE
    graph = "".join(f"[{n}:v]tpad=stop=10:stop_mode=clone[v{n}];" for n in range(len(clips)))
    graph += "".join(f"[v{n}]" for n in range(len(clips))) + f"concat={len(clips)}"
    inputs = [part for clip in clips for part in ("-i", clip.video)]
    path = tmp_path_factory.mktemp("talk") / "a talk.mp4"
    return ffmpeg(*inputs, "-filter_complex", graph, "-r", "25", "-crf", "12", path), words


def search(videos, model, *options, status=0):
    outcome = lrkit("kws", "search", *videos, "--model", model, *options, "--json", status=status)
    return json.loads(outcome.out)


def is_right(hit, words):
    size = len(hit["keyword"].split())
    runs = (words[first : first + size] for first in range(len(words)))
    return any(
        [word.word for word in run] == hit["keyword"].lower().split()
        and run[0].start - SLACK <= hit["time"] <= run[-1].end + SLACK
        for run in runs
    )


@pytest.mark.parametrize("method", ["spotter", "ctc", "nbest"])
def test_a_long_video_gives_the_occurrences_of_words_and_phrases(work, spotter, talk, method):
    video, words = talk
    model = [spotter] if method == "spotter" else ["exp/lite", "--method", method]
    Path("words").write_text("\r\n".join({word.word.upper() for word in words}))
    hits = search([video], *model, "--keywords", "words")
    assert list(hits[0]) == ["video", "keyword", "time", "score"] and hits[0]["video"] == str(video)
    assert [hit["time"] for hit in hits] == sorted(hit["time"] for hit in hits)
    right = sum(is_right(hit, words) for hit in hits)
    assert right >= 0.75 * len(words) and right >= 0.8 * len(hits)
    phrases = {f"{a.word} {b.word}" for a, b in pairwise(words)}
    hits = search([video], *model, *(part for p in phrases for part in ("--keyword", p)))
    assert sum(is_right(hit, words) for hit in hits) >= max(0.7 * len(hits), 15)


def test_a_spotters_phrase_needs_its_words_close_together_and_in_order():
    first, second = np.zeros((2, 80))
    first[[10, 50]], second[[18, 44, 75]] = 0.8, 0.9
    scores = chain(lay_out("ab cd", bool), [first, second])
    assert np.flatnonzero(scores).tolist() == [18] and scores[18] == 0.8
    longer = chain(lay_out("ab of the long way cd", {"ab", "cd"}.__contains__), [first, second])
    assert np.flatnonzero(longer).tolist() == [18, 75]
    first[8:13] = 0.6, 0.7, 0.8, 0.7, 0.6
    assert not chain(lay_out("ab ab", bool), [first, first]).any()


@pytest.mark.parametrize("method", ["ctc", "nbest"])
def test_an_index_is_searched_without_the_video_until_that_changes(work, monkeypatch, method):
    first, second = read_data_dir(Path("data/test"))[:2]
    vocabulary = {word for clip in (first, second) for word in clip.text.split()}

    def find(**options):
        return KeywordSearch("exp/lite", sorted(vocabulary), method=method, **options).find("v.mp4")

    pad_to_one_size_and_time(shutil.copy(first.video, "v.mp4"), shutil.copy(second.video, "w.mp4"))
    fresh = find()
    assert fresh and find(index="index") == fresh
    with monkeypatch.context() as patch:
        patch.setattr("lrkit.kws.search.read_frames", None)
        Path("v.mp4").touch()
        assert find(index="index") == fresh
        pad_to_one_size_and_time("v.mp4")
        assert find(index="index") == fresh
    shutil.copy2("w.mp4", "v.mp4")
    assert find(index="index") == find() != fresh
    (shard,) = Path("index").rglob("*.shard")
    os.truncate(shard, 100)
    assert find(index="index") == find()


def test_dropping_a_steps_unlikely_tokens_changes_no_hit(work, monkeypatch):
    clip = read_data_dir(Path("data/test"))[0]
    whole = KeywordSearch("exp/lite", clip.text.split(), threshold=0.3).find(clip.video)
    monkeypatch.setattr("lrkit.kws.methods.ctc.KEPT_TOKENS", 4)
    sparse = KeywordSearch("exp/lite", clip.text.split(), threshold=0.3).find(clip.video)
    assert whole and [hit[:3] for hit in sparse] == [hit[:3] for hit in whole]
    assert [hit.score for hit in sparse] == pytest.approx([hit.score for hit in whole], abs=0.02)


def test_the_manuals_example_runs(work, spotter, talk, capsys):
    shutil.copytree(spotter, "exp/kws")
    shutil.copy(talk[0], "talk.mp4")
    example = (ROOT / "docs/keywords.md").read_text().split("```python")[1].split("```")[0]
    exec(example.replace("blue", talk[1][0].word).replace("place red", talk[1][1].word), {})
    assert talk[1][0].word in capsys.readouterr().out


def test_the_threshold_is_chosen_on_dev_once_and_moves_with_the_model(work):
    clip = read_data_dir(Path("data/test"))[0]
    command = "kws", "search", clip.video, "--keyword", clip.words[1].word, "--model"
    shutil.copytree("exp/lite", "far/away/untuned")
    assert "threshold of 0.5" in lrkit(*command, "far/away/untuned").err
    first = lrkit(*command, "exp/lite")
    assert "choosing a threshold" in first.err and "data/dev" in first.err
    shutil.copytree("exp/lite", "far/away/tuned")
    assert lrkit(*command, "far/away/tuned")[1:] == (first.out, "")
    assert first.out.split("\t")[:2] == [clip.video, clip.words[1].word]


@pytest.mark.parametrize(
    ("keyword", "cause"),
    [
        ("", "is empty"),
        (" \t", "is empty"),
        ("?!", "has no letters"),
        ("ma" * 101, "over 200 letters"),
        ("amuse", "not zero-shot, and knows only"),
        ("maßé", "lacks the letters 'ß', 'é'"),
    ],
)
def test_a_keyword_that_cannot_be_sought_is_refused_first(spotter, keyword, cause):
    command = "kws", "search", "absent.mp4", "--model", spotter, "--keyword", keyword
    assert cause in lrkit(*command, status=2).err


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("command", ["train", "eval", "search"])
def test_after_any_fault_a_rerun_gives_what_an_unbroken_run_does(work, command):
    for split, count in ("train", 8), ("dev", 4), ("test", 3):
        write_data_dir(work / "data" / split, clips := read_data_dir(work / "data" / split)[:count])
    data = "--train", "data/train", "--dev", "data/dev", "--lexicon", "data/lexicon.txt"
    sought = clips[0].video, "--keyword", clips[0].words[1].word, "--threshold", 0.5
    options = {
        "train": [
            *tiny_options(*SPOTTER, "kws.epochs=1"),
            *data,
            "--init",
            "exp/lite",
            "--out",
            "a",
        ],
        "eval": ["--model", "exp/lite"],
        "search": [*sought, "--model", "exp/lite", "--index", "index"],
    }
    assert not differences_after_faults(["kws", command, *options[command]], TRIES)


def test_a_spotter_gives_no_hits_on_what_is_unlike_its_dev_data(work, spotter, talk, tmp_path):
    other = ffmpeg("-i", talk[0], "-vf", "negate,vflip,noise=alls=80:allf=t", tmp_path / "b.mp4")
    options = "--keyword", talk[1][1].word, "--threshold", 1e-9
    assert search([talk[0]], spotter, *options)
    assert search([other], spotter, *options, "--min-confidence", 0)
    run = lrkit("kws", "search", other, "--model", spotter, *options)
    assert not run.out and "probably wrong" in run.err


def test_a_word_scores_the_same_alone_and_in_any_company(spotter):
    method, rng = open_method(spotter), np.random.default_rng(0)
    words = [line.split()[0] for line in (spotter / KEYWORDS).read_text().splitlines()][:3]
    width = method.files.config.kws.network.width
    clips = [Evidence(n, [rng.normal(size=(n, width)).astype("f2")]) for n in range(34, 4, -2)]
    query = method.prepare(words)
    for clip, scores in zip(clips, method.score(clips, query), strict=True):
        np.testing.assert_allclose(scores, next(method.score([clip], query)), atol=1e-5)


def test_a_refused_video_does_not_stop_the_others(work):
    clip = read_data_dir(Path("data/test"))[0]
    Path("empty.mp4").touch()
    options = "--keyword", clip.words[1].word, "--index", "index"
    hits = search(["empty.mp4", clip.video], "exp/lite", *options, status=1)
    assert {hit["video"] for hit in hits} == {clip.video}
    command = "kws", "search", clip.video, "--model"
    assert (
        "has not learned 'hello'" in lrkit(*command, "exp/lite", "--keyword", "hello", status=2).err
    )
    assert "give from 1 to" in lrkit(*command, "exp/lite", status=2).err
    assert "language model" in lrkit(*command, "exp/lite/lm_lstm", *options, status=1).err


def test_eval_compares_a_spotter_with_a_recogniser_by_view(work, spotter, monkeypatch):
    shutil.copytree(spotter, "exp/kws")
    names = [utterance.id for utterance in read_data_dir(Path("data/test"))]
    Path("data/test/utt2subset").write_text("".join(f"{n} {n[:4]}\n" for n in names))
    command = "kws", "eval", "--model", "exp/lite", "--model", "exp/kws", "--data", "data/test"
    results = json.loads(lrkit(*command, "--method", "ctc", "--method", "nbest", "--json").out)
    assert [result["method"] for result in results] == ["ctc", "nbest", "spotter"]
    for result in results:
        assert result["eer"] < 15 and result["map"] > 85 and result["position"] > 75
        views = result["by_view"].values()
        assert len(views) == 2 and sum(view["true_pairs"] for view in views) == result["true_pairs"]
    assert results[2]["trained_keywords"] == results[2]["keywords"] == 6
    assert Path("exp/kws/kws_test/trade_off.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr(ByCtc, "encode", None)
    assert "`lite (ctc)`" in lrkit(*command).out
    lines = Path("data/test/text").read_text().splitlines()
    phrase = " ".join(lines[0].split()[1:3])
    Path("phrases").write_text(f"{phrase}\n{phrase.upper()}\n")
    Path("data/test/words.ctm").unlink()
    (untimed,) = json.loads(
        lrkit("kws", "eval", *command[4:], "--keywords", "phrases", "--json").out
    )
    assert untimed["keywords"] == 1 and untimed["position"] is None
