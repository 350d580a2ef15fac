import json
import math
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import kenlm
import pytest
from support import ffmpeg, lrkit, sentence_score, tiny_options

import lrkit as package
from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.data.tables import read_table
from lrkit.decoding.perplexity import perplexity
from lrkit.experiment.model_dir import ModelDir
from lrkit.lm.ngram import Ngram
from lrkit.lm.ngram_scorer import NgramScorer

MODEL = "--model", "exp/lite"
TEXT = Path("exp/lite/decode_test/text")


def figures():
    return json.loads(lrkit("score", "--json").out)


@pytest.mark.parametrize(
    "options",
    [
        "--search greedy",
        "--search ctc --lm lm.arpa",
        "--search ctc --lm exp/lite/lm_lstm",
        "--lm none",
        "--lm lm.arpa",
        "--lm exp/lite/lm_lstm",
    ],
)
def test_every_search_reads_unseen_sentences(work, options):
    lrkit("decode", *MODEL, *options.split())
    assert figures()["error_rate"] < 20


@pytest.mark.parametrize("search", ["ctc", "joint"])
def test_a_grammar_allows_only_its_phrases(work, search):
    phrases = list(read_table(work / "data/test/text").items())[:3]
    (work / "commands").write_text("\n".join(text.upper() for _, text in phrases))
    lrkit("decode", *MODEL, "--grammar", "commands", "--search", search)
    assert set(read_table(TEXT).values()) <= {"", *(text for _, text in phrases)}
    assert set(phrases) <= read_table(TEXT).items()


def test_decoding_is_skipped_only_while_nothing_changed(work):
    command = "decode", *MODEL, "--lm", "lm.arpa"
    lrkit(*command)
    lrkit("score")
    assert "up to date" in lrkit(*command).err
    assert "up to date" not in lrkit(*command, "--beam", 2).err
    assert not (TEXT.parent / "score/result.sys").exists()
    lrkit("lm", "ngram", "data/dev", "--out", "lm.arpa")
    assert "up to date" not in lrkit(*command, "--beam", 2).err


def test_a_rejected_clip_scores_as_deletions(work):
    lost, *others = read_data_dir(work / "data/test")
    write_data_dir(work / "data/test", [replace(lost, video="gone.mp4"), *others])
    assert "lrkit extract data/test" in lrkit("decode", *MODEL, status=1).err
    lrkit("extract", "data/test", *MODEL, "--jobs", 1)
    lrkit("decode", *MODEL)
    scored = figures()
    assert (scored["sentences"], scored["missing"]) == (10, 1)
    assert scored["deletions"] >= len(lost.words)


def test_decoding_never_overwrites_a_data_directory(work):
    def files():
        return {path: path.read_bytes() for path in work.glob("data/*/*") if path.is_file()}

    before = files()
    for options in ["data/test"], ["data/test", "--overwrite"], ["data/dev", "--overwrite"]:
        assert "is a data directory" in lrkit("decode", *MODEL, "--out", *options, status=2).err
    assert files() == before


def test_tuning_mends_a_bad_weight_and_is_remembered(work):
    lrkit("tune", *MODEL, "--lm", "lm.arpa", "--set", "search.lm_weight=12")
    assert "lm weight 12" not in (used := lrkit("decode", *MODEL).err)
    assert "LM exp/lite/decoding/lm-" in used and figures()["error_rate"] < 20


@pytest.mark.parametrize("lm", ["lm.arpa", "exp/lite/lm_lstm"])
def test_a_moved_model_transcribes_renamed_videos_as_decode_does(work, tmp_path, lm):
    (work / "words").write_text(
        " ".join([f"[{'|'.join(read_table(work / 'exp/lite/tokens.txt'))}]"] * 7).replace(
            "<blank>|<unk>|", ""
        )
    )
    lrkit("tune", *MODEL, "--lm", lm, "--grammar", "words")
    lrkit("decode", *MODEL)
    decoded, utterances = read_table(TEXT), read_data_dir(work / "data/test")
    moved = shutil.move("exp/lite", tmp_path / "elsewhere")
    for path in "lm.arpa", "words":
        Path(path).unlink()
    shutil.rmtree(moved / "lm_lstm")
    reader = package.load_model(moved)
    for utterance in utterances:
        copy = shutil.copy(utterance.video, tmp_path / "clip.mp4")
        assert reader.transcribe(copy).text == decoded[utterance.id]


def test_transcribe_goes_on_after_a_refused_video(work):
    video = read_data_dir(work / "data/test")[0].video
    (work / "bad [red].mp4").write_text("no video")
    alone = lrkit("transcribe", video, *MODEL).out
    outcome = lrkit("transcribe", "bad [red].mp4", video, *MODEL, status=1)
    assert outcome.out == f"{video}\t{alone}" and "bad [red].mp4: damaged" in outcome.err


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (
            "model.safetensors",
            lambda content: content[:-9],
            "model.safetensors: missing or damaged",
        ),
        ("tokens.txt", lambda content: content.replace(b"a", b"e"), "tokens.txt: not the tokens"),
        ("config.yaml", lambda content: content.replace(b"width: 48", b"width: 64"), "do not fit"),
        ("model.json", lambda content: content.replace(b'"format": 1', b'"format": 9'), "upgrade"),
    ],
)
def test_a_damaged_model_is_refused_by_name(work, name, damage, cause):
    path = work / "exp/lite" / name
    path.write_bytes(damage(path.read_bytes()))
    assert cause in lrkit("decode", *MODEL, status=1).err


def test_a_model_of_another_kind_is_refused(work):
    assert "is a word classifier" in lrkit("decode", "--model", "exp/lite/pretrain", status=1).err
    assert "is a recognizer" in lrkit("decode", *MODEL, "--lm", "exp/lite", status=1).err


def test_perplexity_equals_kenlms_and_the_trainers(work):
    sentences, reference = read_table(work / "data/dev/text").values(), kenlm.Model("lm.arpa")
    expected = 10 ** -(
        sum(map(reference.score, sentences)) / sum(len(s.split()) + 1 for s in sentences)
    )
    assert f"perplexity {expected:.2f}" in lrkit("lm", "ppl", "data/dev", "--lm", "lm.arpa").out
    loss = json.loads((work / "exp/lite/lm_lstm/model.json").read_text())["chosen"]["dev_loss"]
    assert perplexity(work / "exp/lite/lm_lstm", work / "data/dev").per_word == pytest.approx(
        math.exp(loss)
    )


@pytest.mark.parametrize("options", ["-c copy", "-c:v mpeg4 -q:v 6 -r 30 -an", "-crf 36"])
def test_training_clips_are_noticed_under_other_names_and_encoded_anew(work, options):
    seen = read_data_dir(work / "data/train")[0]
    copy = ffmpeg("-i", seen.video, *options.split(), "new.mp4")
    write_data_dir(work / "data/test", [replace(seen, id="t000-new", video=copy, audio=copy)])
    lrkit("extract", "data/test", *MODEL)
    assert "was trained on t000-new" in lrkit("decode", *MODEL, status=1).err
    assert "too good" in lrkit("decode", *MODEL, "--data", "data/test").err


@pytest.mark.parametrize("search", ["ctc", "joint"])
def test_a_grammar_that_fits_badly_still_gives_a_sentence(work, search):
    words = "|".join((work / "exp/lite/tokens.txt").read_text().split()[2:])
    (work / "long").write_text(f"{words} " * 9)
    lrkit("decode", *MODEL, "--grammar", "long", "--search", search, "--beam", 2)
    assert {len(text.split()) for text in read_table(TEXT).values()} == {9}


def test_the_default_changes_only_when_asked(work):
    lrkit("tune", *MODEL, "--lm", "lm.arpa", "--set", "search.method=greedy")
    lrkit("tune", *MODEL)
    lrkit("tune", *MODEL, "--lm", "none", "--no-default")
    assert "LM exp/lite/decoding/lm-" in lrkit("decode", *MODEL).err


def test_info_counts_the_same_for_a_model_and_its_config(work):
    model = json.loads(lrkit("info", "exp/lite", "--json").out)
    size = f"tokens.size={model['tokens']}"
    system = json.loads(lrkit("info", "exp/lite/config.yaml", "--set", size, "--json").out)
    assert system["parameters"] == model["parameters"] > 0


def test_clips_that_the_starting_model_learned_are_noticed(work):
    data = "--train", "data/dev", "--dev", "data/test", "--init", "exp/lite/pretrain"
    lrkit("train", *tiny_options("train.epochs=1"), *data, "--out", "next")
    lrkit("data", "subset", "data/train", "old", "--count", 2)
    lrkit("extract", "old", "--model", "next")
    assert "too good" in lrkit("decode", "--model", "next", "--data", "old").err


def test_an_ngram_of_characters_scores_each_one_as_kenlm_does(work):
    data = "--train", "data/train", "--dev", "data/dev"
    lrkit("train", *tiny_options("tokens.unit=char", "train.epochs=1"), *data, "--out", "chars")
    lrkit("lm", "ngram", "data/train", "--order", 5, "--model", "chars", "--out", "chars.arpa")
    tokenizer, text = ModelDir(work / "chars").tokenizer, read_data_dir(work / "data/dev")[0].text
    scorer = NgramScorer(Ngram(work / "chars.arpa"), tokenizer, [])
    expected = kenlm.Model("chars.arpa").score(" ".join(text.replace(" ", "▁")))
    assert sentence_score(scorer, tokenizer.encode(text)) == pytest.approx(
        expected * math.log(10), abs=1e-3
    )
    assert "of tokens" in lrkit("lm", "ppl", "data/dev", "--lm", "chars.arpa", status=1).err
    assert (
        "LM of words" in lrkit("decode", "--model", "exp/lite", "--lm", "chars.arpa", status=1).err
    )


@pytest.mark.parametrize("search", ["--search ctc", "--search joint", "--as-espnet"])
def test_the_n_best_list_is_sorted_and_its_shares_add_up(work, search):
    both = "--lm", "lm.arpa", "--second-lm", "exp/lite/lm_lstm"
    lrkit("decode", *MODEL, *both, *search.split(), "--nbest", 3, "--length-bonus", -0.5)
    entries = map(json.loads, TEXT.with_name("nbest.jsonl").read_text().splitlines())
    lists = {name: list(group) for name, group in groupby(entries, lambda entry: entry["id"])}
    assert {name: listed[0]["text"] for name, listed in lists.items()} == read_table(TEXT)
    reference = kenlm.Model("lm.arpa")
    for listed in lists.values():
        assert 1 < len(listed) <= 3 and listed == sorted(listed, key=lambda entry: -entry["score"])
        for entry in listed:
            assert sum(entry["shares"].values()) == pytest.approx(entry["score"])
            expected = 0.3 * math.log(10) * reference.score(entry["text"])
            assert entry["shares"]["lm"] == pytest.approx(expected, abs=1e-3)
            assert entry["shares"]["second_lm"] < 0
    timed = [line.split() for line in TEXT.with_name("ctm").read_text().splitlines()]
    assert [row[4] for row in timed] == " ".join(read_table(TEXT).values()).split()


@pytest.mark.parametrize("search", ["ctc", "joint"])
def test_an_lm_of_weight_0_is_no_lm_and_its_lexicon_still_holds(work, search):
    words = (work / "exp/lite/tokens.txt").read_text().split()[2:5]
    (work / "lexicon").write_text("".join(f"{word.upper()}\ta b\r\n" for word in words))
    found = []
    for lm in ["none"], ["lm.arpa", "--lm-weight", 0], ["lm.arpa"]:
        lrkit("decode", *MODEL, "--search", search, "--lexicon", "lexicon", "--lm", *lm)
        found.append(read_table(TEXT))
        assert set(" ".join(found[-1].values()).split()) == set(words)
    assert found[0] == found[1]


def test_a_hot_word_is_favoured_on_top_of_the_stored_set_up(work):
    lrkit("tune", *MODEL, "--lm", "lm.arpa")
    lrkit("tune", *MODEL, "--second-lm", "exp/lite/lm_lstm")
    assert len(list(work.glob("exp/lite/decoding/*lm-*"))) == 2
    assert "without --hot-word" in lrkit("decode", *MODEL, "--hot-word-bonus", 1, status=2).err
    word = (work / "exp/lite/tokens.txt").read_text().split()[2]
    assert "second LM exp/lite/decoding/second_lm-" in lrkit("decode", *MODEL).err
    before = TEXT.read_text().count(word)
    assert "second LM" in lrkit("decode", *MODEL, "--hot-word", word, "--hot-word-bonus", 30).err
    assert TEXT.read_text().count(word) > before
    video = read_data_dir(work / "data/test")[0].video
    assert "no tokens" in lrkit("transcribe", video, *MODEL, "--hot-word", "zebra", status=2).err
