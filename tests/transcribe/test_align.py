from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import lrkit, tiny_config

from lrkit.data.directory import read_data_dir
from lrkit.data.tables import read_table, write_table
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.word_times import time_words
from lrkit.models.recognizer import Recognizer
from lrkit.models.stream import Stream
from lrkit.text.tokens import BLANK, SPECIAL_TOKENS, Tokenizer, TokenSettings
from lrkit.transcribe.align import align_text


def spiking(tokenizer, spikes, steps, *changes):
    """A CTC model, and an encoding in which it is 90% sure of `spikes`: tokens by step."""
    config = tiny_config(*changes)
    model = SimpleNamespace(
        config=config, tokenizer=tokenizer, members=[SimpleNamespace(decoder=None)]
    )
    posteriors = np.full((steps, len(tokenizer)), 0.1 / (len(tokenizer) - 1))
    posteriors[range(steps), [spikes.get(step, BLANK) for step in range(steps)]] = 0.9
    hidden = torch.zeros(1, steps, 1)
    return model, Encoding(
        [[[Stream(hidden, hidden[..., 0] == 0, hidden)]]], [np.log(posteriors)], None
    )


def assert_in_order(words, seconds):
    edges = [0, *(edge for word in words for edge in (word.start, word.end)), seconds]
    assert all(before <= after + 1e-9 for before, after in pairwise(edges))
    assert all(word.start < word.end and 0 <= word.confidence <= 1 for word in words)


@pytest.mark.parametrize("unit", ["char", "word", "sentencepiece"])
@pytest.mark.parametrize("upsample", [1, 2])
def test_words_lie_round_their_spikes(unit, upsample):
    tokenizer = Tokenizer.build(TokenSettings(unit=unit, size=14), ["set green", "green set"])
    first, tokens = tokenizer.encode("set"), tokenizer.encode("set green")
    steps = [10 + 2 * n + 30 * (n >= len(first)) for n in range(len(tokens))]
    encoder = f"model.encoder={{kind: recurrent, upsample: {upsample}}}"
    model, encoding = spiking(tokenizer, dict(zip(steps, tokens, strict=True)), 80, encoder)
    one, two = time_words(model, encoding, tokens)
    assert (one.word, two.word) == ("set", "green")
    assert one.start == pytest.approx(10 / 25 / upsample - 0.06)
    assert two.end == pytest.approx((steps[-1] + 1) / 25 / upsample + 0.06)
    assert one.confidence == pytest.approx(0.9 ** len(first))


def test_letters_emitted_at_the_ends_of_the_clip_do_not_stretch_their_words():
    tokenizer = Tokenizer.build(TokenSettings(), ["now"])
    tokens = tokenizer.encode("now")
    (word,) = time_words(
        *spiking(tokenizer, dict(zip((0, 25, 74), tokens, strict=True)), 75), tokens
    )
    assert (word.start, word.end) == pytest.approx((0.9, 1.14))


def test_each_chinese_character_is_a_word_unless_a_text_groups_them():
    tokenizer = Tokenizer("char", [*SPECIAL_TOKENS, "今", "天", "好", "天气"])
    model, encoding = spiking(tokenizer, {5: 2, 10: 3, 20: 4}, 30)
    words = time_words(model, encoding, [2, 5, 4])
    assert [word.word for word in words] == list("今天气好")
    assert_in_order(words, 1.2)
    today, good = align_text(model, encoding, "今天 好。")
    assert today == pytest.approx(("今天", 0.14, 0.5, 0.81))
    assert good == pytest.approx(("好。", 0.74, 0.9, 0.9))


def test_an_unknown_word_takes_the_spike_that_is_left():
    tokenizer = Tokenizer.build(TokenSettings(unit="word"), ["a b c"])
    words = align_text(*spiking(tokenizer, {5: 2, 15: 3, 25: 4}, 30), "a zebra c")
    assert words[1][:3] == pytest.approx(("zebra", 0.54, 0.7)) and words[1].confidence < 0.1


def test_a_hypothesis_that_does_not_fit_is_spread_evenly():
    tokenizer = Tokenizer.build(TokenSettings(unit="word"), ["a"])
    model, encoding = spiking(tokenizer, {}, 2)
    assert time_words(model, encoding, [2, 2]) == [("a", 0, 0.04, 0), ("a", 0.04, 0.08, 0)]
    assert time_words(model, encoding, []) == []


@pytest.mark.parametrize("decoder", ["transformer", "recurrent"])
@pytest.mark.parametrize("modality", ["video", "audio", "av"])
def test_a_model_with_only_a_decoder_is_timed_by_its_attention(decoder, modality):
    torch.manual_seed(0)
    small = ", width: 8, embedding: 8, attention: 8" * (decoder == "recurrent")
    layers = f"{{kind: {decoder}, layers: 2{small}}}"
    config = tiny_config(f"model={{ctc: false, modality: {modality}, decoder: {layers}}}")
    tokenizer = Tokenizer.build(TokenSettings(), ["set red"])
    member = Recognizer(config.model, config.crop, len(tokenizer), False).eval()
    features = {name: torch.randn(1, 20, front.outputs) for name, front, _ in member.paths()}
    encoding = Encoding([[member.encode(features, torch.ones(1, 20, dtype=torch.bool))]], [], None)
    model = SimpleNamespace(config=config, tokenizer=tokenizer, members=[member], device="cpu")
    words = time_words(model, encoding, tokenizer.encode("set red"))
    assert_in_order(words, 0.8)
    assert len(words) == 2 and all(word.confidence > 0 for word in words)


def test_a_trained_model_is_surer_of_the_right_words(trained):
    model = TrainedRecognizer(trained / "exp/lite", "cpu")
    features, right, wrong = model.held_out_data(None, "dev"), [], []
    texts = features.references(model.config.text)
    for name, encoding in model.encode_all(features, "timing"):
        tokens = model.tokenizer.encode(texts[name])
        others = [2 + (token - 1) % (len(model.tokenizer) - 2) for token in tokens]
        right += [word.confidence for word in time_words(model, encoding, tokens)]
        wrong += [word.confidence for word in time_words(model, encoding, others)]
    assert np.mean(right) > 2 * np.mean(wrong)


def test_a_data_directory_gets_word_times_that_it_can_use(work):
    data, command = work / "data/dev", ("align", "--model", "exp/lite", "--data", "data/dev")
    truth, before = read_data_dir(data), (data / "words.ctm").read_bytes()
    assert "--overwrite" in lrkit(*command, status=2).err
    assert (data / "words.ctm").read_bytes() == before

    texts = read_table(data / "text")
    long, silent, odd = list(texts)[:3]
    texts |= {long: f"{texts[long]} " * 200, silent: "...", odd: f"- {texts[odd].title()}, - Zebra"}
    write_table(data / "text", texts)
    assert "cannot spell zebra" in lrkit(*command, "--overwrite").err
    lrkit("data", "validate", data)
    causes = read_table(data / "words.ctm.rejected")
    assert causes.keys() == {long, silent} and "too short" in causes[long]
    found = read_data_dir(data)
    assert [word.word for word in found[2].words] == texts[odd].split()
    inside = [
        true.start < (word.start + word.end) / 2 < true.end
        for ours, theirs in zip(found[3:], truth[3:], strict=True)
        for word, true in zip(ours.words, theirs.words, strict=True)
    ]
    assert np.mean(inside) > 0.8


def test_a_video_is_aligned_as_in_its_data_directory(trained, tmp_path):
    model, first = ("--model", trained / "exp/lite"), read_data_dir(trained / "data/dev")[0]
    lrkit("align", *model, "--data", trained / "data/dev", "--out", tmp_path / "ctm")
    stored = [line.split() for line in (tmp_path / "ctm").read_text().splitlines()]
    printed = lrkit("align", first.video, "--text", first.text, *model).out.splitlines()
    assert [line.split()[1:5] for line in printed] == [r[1:5] for r in stored if r[0] == first.id]
    refusal = lrkit("align", first.video, "--text", "a " * 500, *model, status=1).err
    assert f"{first.video}: it is too short" in refusal
    lrkit("align", first.video, *model, status=2)
