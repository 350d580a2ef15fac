import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import lrkit, recipe

from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import ModelDir, build_network
from lrkit.kws.dictionary import Dictionary
from lrkit.kws.network import reversed_letters
from lrkit.kws.training import KeywordTask, Sample, cut, draw_pairings
from lrkit.models.padding import length_mask
from lrkit.tasks.transcripts import Transcript
from lrkit.text.pronunciations import read_pronunciations
from lrkit.text.tokens import Tokenizer
from lrkit.training.optimizer import Schedule

SMALLEST = [
    "crop={width: 16, height: 16}",
    "model={width: 8, frontend: {channels: [4], linear: 8}}",
    "pretrain.epochs=1",
    "kws.network={width: 6, locating: 3, keywords: {width: 6, vector: 5}}",
]


def options(name, *changes):
    sets = [part for change in (*SMALLEST, *changes) for part in ("--set", change)]
    return ["--config", name, "--size", "small", *sets]


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    """A few synthetic sentences of CMUdict's words, and a front end that was pretrained on them."""
    work = tmp_path_factory.mktemp("english")
    sizes = ["--vocabulary", 150, "--train", 40, "--dev", 12, "--test", 10]
    lrkit("prep", "demo", work / "data", "--lexicon", "cmudict", *sizes, "--jobs", 1)
    lrkit("extract", *(work / "data" / s for s in ("train", "dev", "test")), *options("kws"))
    lrkit("pretrain", *options("kws", *lexicon_of(work)), *data_of(work), "--out", work / "front")
    return work


def lexicon_of(work):
    return f"kws.lexicon={work / 'data/lexicon.txt'}", "kws.split={train: 0.6, dev: 0.2, test: 0.2}"


def data_of(work):
    return "--train", work / "data/train", "--dev", work / "data/dev"


def train(work, out, name, *changes, status=0):
    system = options(name, *lexicon_of(work), *changes)
    start = "--init", work / "front"
    return lrkit("kws", "train", *system, *data_of(work), *start, "--out", out, status=status)


def test_no_test_keyword_is_seen_in_training_or_pretraining(english, tmp_path, monkeypatch):
    given, load = set(), KeywordTask.load

    def watched(task, plan, rng):
        batch = load(task, plan, rng)
        given.update(task._letters.decode(row[::-1]) for row in batch.letters.tolist())
        return batch

    monkeypatch.setattr(KeywordTask, "load", watched)
    train(english, tmp_path, "kws_g2p_alone", "kws.phases.g2p.g2p_passes=1")
    (figures,) = json.loads(lrkit("kws", "eval", "--model", tmp_path, "--json").out)
    tested = set(np.load(tmp_path / "kws_test/trials.npz")["keywords"])
    pretrained = set(ModelDir(english / "front").tokenizer.tokens[2:])
    assert len(given) > 50 and len(pretrained) > 50 and len(tested) > 3
    assert not tested & (given | pretrained) and figures["trained_keywords"] == 0
    assert tested & set((english / "data/train/text").read_text().split())
    lrkit("kws", "eval", "--model", tmp_path, "--split", "dev")
    tuned = set(np.load(tmp_path / "kws_dev/trials.npz")["keywords"])
    assert tuned and not tuned & (given | pretrained | tested)


def test_cmudict_is_split_as_in_the_paper():
    config = load_config("kws")
    lexicon = read_pronunciations("cmudict", config.text)
    spoken, unspoken = list(lexicon)[::10], list(lexicon)[5::10]
    dictionary = Dictionary.split(config, spoken)
    train, dev, test = (dictionary.keywords(part, spoken) for part in ("train", "dev", "test"))
    long = [{word for word in words if len(lexicon[word]) >= 6} for words in (spoken, train)]
    assert [len(part) / len(long[0]) for part in (long[1], dev, test)] == pytest.approx(
        [0.75, 0.05, 0.2], abs=0.015
    )
    assert not set(train) & {*dev, *test} and not set(dev) & set(test)
    assert min(len(lexicon[word]) for word in train) == 4
    assert dictionary.keywords("test", unspoken) == [w for w in unspoken if len(lexicon[w]) >= 6]


@pytest.mark.parametrize("seed", range(5))
def test_a_video_has_all_its_keywords_and_as_many_of_the_batchs_others(seed):
    rng, words = np.random.default_rng(seed), [f"w{n}" for n in range(60)]
    sentences = [list(rng.choice(words, rng.integers(1, 6))) for _ in range(203)]
    transcripts = [Sample(n, s, 0, int(rng.integers(20, 90))) for n, s in enumerate(sentences)]
    keywords = set(words[:40])
    pairings = draw_pairings(transcripts, keywords, 40, 10_000, rng)
    useful = [t.utterance for t in transcripts if keywords & set(t.words)]
    assert sorted(t.utterance for videos, _ in pairings for t in videos) == useful
    assert max(len(videos) for videos, _ in pairings) == 40
    for videos, pairs in pairings:
        in_batch = keywords & {word for transcript in videos for word in transcript.words}
        for number, transcript in enumerate(videos):
            true, false = (
                [p.keyword for p in pairs if p.video == number and p.said == said]
                for said in (True, False)
            )
            assert sorted(true) == sorted(keywords & set(transcript.words))
            assert len(false) == len(true) and not set(false) & set(transcript.words)
            assert set(false) <= in_batch or in_batch == set(true)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_runs_of_words_show_each_word_once_and_whole(size):
    spans = np.array([[5, 12], [12, 20], [24, 31], [31, 40], [41, 50]], float)
    timed, untimed = (Transcript(None, 51, list("abcde"), times) for times in (spans, None))
    *runs, whole = cut([timed, untimed], size, np.random.default_rng(size))
    assert whole == Sample(None, list("abcde"), 0, 51)
    assert [word for run in runs for word in run.words] == list("abcde")
    for _, words, start, frames, _ in runs:
        first, last = spans["abcde".index(words[0]), 0], spans["abcde".index(words[-1]), 1]
        assert len(words) <= size and first - 3 <= start <= first
        assert last - 0.5 <= start + frames <= min(last + 3, 51) + 0.5


def test_the_schedule_is_the_papers():
    kws = load_config("kws").kws
    for epoch, classifier, weight, phonemes, frozen, rate in [
        (1, "summing", 1, None, {"frontend"}, 2e-3),
        (20, "summing", 1, None, {"frontend"}, 2e-3),
        (21, "locating", 0.1, 6, {"frontend", "keywords", "stack"}, 1e-3),
        (22, "locating", 0.1, 6, {"frontend"}, 1e-3),
        (100, "locating", 0.1, 6, {"frontend"}, 1.25e-4),
    ]:
        phase = kws.phase(epoch)
        assert (phase.classifier, phase.g2p_weight, phase.phonemes) == (
            classifier,
            weight,
            phonemes,
        )
        assert set(phase.freeze) == frozen and Schedule(kws, epoch, []).learning_rate(0.5) == rate


@pytest.mark.parametrize(
    ("name", "by"), [("kws", "summing"), ("kws", "locating"), ("kws_video_embedding", "summing")]
)
def test_a_pair_scores_the_same_alone_and_in_a_batch(name, by):
    torch.manual_seed(0)
    letters = Tokenizer("char", ["<blank>", "<unk>", *"abc"])
    network = build_network("keyword_spotter", load_config(name, "small", SMALLEST), letters).eval()
    video, lengths = 255 * torch.rand(2, 9, 1, 16, 16), torch.tensor([9, 5])

    def logits(video, lengths, words):
        mask = length_mask(lengths, video.shape[1])
        seen = network.stack.encode_video(network.frontend(video, mask), mask)
        vectors = network.keywords(reversed_letters([letters.encode(word) for word in words]))
        return network(seen, mask, vectors, by)

    together, alone = (
        logits(video, lengths, ["abcab", "ca"]),
        logits(video[1:, :5], lengths[1:], ["ca"]),
    )
    torch.testing.assert_close(together[1, :5], alone[0])
    assert together[1].max() == together[1, :5].max()


def test_the_ablations_and_a_baseline_train_and_share_one_table(english, tmp_path):
    names = ["kws", "kws_letters", "kws_no_decoder", "kws_video_embedding"]
    for name in names:
        train(english, tmp_path / name, name, "kws.epochs=2", "kws.phases.first.share=9")
    losses = [set(json.loads((tmp_path / n / "history.json").read_text())[-1]) for n in names]
    assert ["train/g2p" in row for row in losses] == [True, True, False, True]
    front, joint = ModelDir(english / "front").weights(), ModelDir(tmp_path / "kws").weights()
    assert all(joint[name].equal(front[name]) for name in front if name.startswith("frontend"))
    models = [part for name in names for part in ("--model", tmp_path / name)]
    table = lrkit("kws", "eval", *models, "--plot", tmp_path / "all.svg").out.splitlines()
    assert [row.split("`")[1] for row in table[-4:]] == names and table[-1].endswith("|  |")
    assert all(name in (tmp_path / "all.svg").read_text() for name in names)
    video = next(Path(english / "data/media").rglob("*.mp4"))
    search = "kws", "search", video, "--model", tmp_path / names[-1], "--keyword", "hello"
    assert "cannot tell when" in lrkit(*search, status=2).err


def test_without_a_pretrained_front_end_it_learns_one_and_a_moved_lexicon_is_the_same(
    english, tmp_path
):
    command = "kws", "train", *options("kws", *lexicon_of(english), "kws.epochs=1")
    command += (*data_of(english), "--out", tmp_path / "exp")
    assert "learns with the stack" in lrkit(*command).err
    lines = (english / "data/lexicon.txt").read_text().splitlines()
    (tmp_path / "moved").write_text("\n".join(reversed(lines)).upper())
    assert "exp is up to date" in lrkit(*command, "--lexicon", tmp_path / "moved").err
    (tmp_path / "moved").write_text("\n".join(lines[1:]))
    assert "the lexicon changed" in lrkit(*command, "--lexicon", tmp_path / "moved", status=1).err


def test_data_that_cannot_teach_a_phase_is_refused_before_training(english, tmp_path):
    error = train(english, tmp_path, "kws", "kws.phases.second.phonemes=30", status=1).err
    assert "too few keywords are said for phase second" in error
    assert (
        "set kws.split=null"
        in train(english, tmp_path, "kws", "kws.test_phonemes=30", status=1).err
    )
    assert (
        "`lrkit kws train`"
        in lrkit("train", *options("kws"), *data_of(english), "--out", tmp_path, status=2).err
    )


def test_a_front_end_that_learned_test_words_is_named(english, tmp_path):
    other = "kws.split={train: 0.3, dev: 0.3, test: 0.4}", "kws.epochs=1"
    assert "is not zero-shot" in train(english, tmp_path, "kws", *other).err


def test_the_demo_recipe_trains_and_tests_a_spotter(tmp_path):
    work, sizes = tmp_path / "it's: #1", ["--vocabulary", 6, "--train-sentences", 12]
    sizes += ["--dev-sentences", 6, "--test-sentences", 6, "--jobs", 1]
    output = recipe("demo", work, *sizes, *options("kws", "kws.epochs=7"))
    assert "| `kws` |" in output and "phase switch" in output
    assert (work / "exp/kws/kws_test/trade_off.png").exists()
    assert "exp/kws is up to date" in recipe("demo", work, "--config", "kws", "--stage", 4)
