import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import SYSTEMS, lrkit, tiny_config, tiny_options, write_files

from lrkit.data.directory import read_data_dir, write_data_dir
from lrkit.decoding.tune import _clearly_fewer
from lrkit.experiment.config import load_config
from lrkit.experiment.model_dir import Card, ModelDir, build_network
from lrkit.tasks import suggestions
from lrkit.text.tokens import Tokenizer, TokenSettings
from lrkit.training.transfer import initialise

DATA = "--train", "data/train", "--dev", "data/dev"
TEXTS = ["lights on", "lights off", "open the door"]


def respell(work, change, splits=("train", "dev")):
    for directory in (work / "data" / split for split in splits):
        changed = [change(replace(u, words=())) for u in read_data_dir(directory)]
        write_data_dir(directory, list(filter(None, changed)))


def untrained(path, config, tokenizer):
    model = ModelDir(path)
    path.mkdir()
    model.begin(Card(kind="recognizer", inputs={}), config, tokenizer, ())
    model.finish(build_network("recognizer", config, tokenizer), {})
    return model


def adapt(out, *changes):
    sets = [part for change in ("train.epochs=1", *changes) for part in ("--set", change)]
    return lrkit("train", "--init", "exp/lite", *DATA, "--out", out, *sets).err


def test_a_word_that_the_new_text_lacks_is_still_read(work):
    old = ModelDir(work / "exp/lite")
    absent = old.tokenizer.tokens[-1]
    respell(work, lambda u: None if absent in u.text.split() else u, ["train"])
    assert "keeping the tokens" in adapt("new", "train.epochs=3")
    new = ModelDir(work / "new")
    assert new.tokenizer.tokens == old.tokenizer.tokens and new.config.model == old.config.model
    same = {name for name, tensor in new.weights().items() if tensor.equal(old.weights()[name])}
    assert {"members.0.ctc_output.weight", "members.0.decoder.output.weight"} <= same
    assert not any(".frontend." in name for name in same)
    lrkit("decode", "--model", "new")
    assert absent in (work / "new/decode_test/text").read_text().split()
    assert "is up to date" in adapt("new", "train.epochs=3")


def test_without_a_config_there_must_be_a_model(work):
    assert "--config, or a model" in lrkit("train", *DATA, "--out", "a", status=2).err
    assert "not a model" in lrkit("train", *DATA, "--out", "a", "--init", "data", status=1).err


@pytest.mark.parametrize("system", [name for name in SYSTEMS if "_" not in name or "tm" in name])
def test_every_system_keeps_the_rows_of_its_tokens_when_more_are_added(system, tmp_path):
    config = load_config(system, "small", ["tokens.size=40", "train.keep_tokens=true"])
    old = untrained(tmp_path / "old", config, Tokenizer.build(config.tokens, TEXTS))
    tokenizer = old.tokenizer.extended(["open café 7"], 10)
    assert tokenizer.decode(tokenizer.encode("café 7 on")) == "café 7 on"
    assert tokenizer.encode(TEXTS[2]) == old.tokenizer.encode(TEXTS[2])
    network = build_network("recognizer", config, tokenizer)
    initialise(network, config, tokenizer, old)
    own, before = network.state_dict(), old.weights()
    assert any(own[name].shape != before[name].shape for name in own)
    for name, tensor in before.items():
        assert own[name][: len(tensor)].equal(tensor) if tensor.ndim else own[name] == tensor


@pytest.mark.parametrize("keep", [True, False])
def test_replaced_tokens_keep_the_rows_that_they_share_only_if_asked(tmp_path, keep):
    pieces = tiny_config("tokens={unit: sentencepiece, size: 30}")
    old = untrained(tmp_path / "old", pieces, Tokenizer.build(pieces.tokens, TEXTS))
    config = tiny_config("tokens.unit=char", f"train.keep_tokens={keep}")
    tokenizer = Tokenizer.build(config.tokens, ["开门 g"])
    initialise(network := build_network("recognizer", config, tokenizer), config, tokenizer, old)
    name = "members.0.ctc_output.weight"
    row = network.state_dict()[name][tokenizer.tokens.index("g")]
    assert torch.equal(row, old.weights()[name][old.tokenizer.tokens.index("g")]) == keep


def open_text(utterance):
    rng = np.random.default_rng(list(utterance.id.encode()))
    return " ".join("".join(rng.choice(list("abcdefgh"), 4)) for _ in range(2))


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        (lambda u: u.text, "word"),
        (lambda u: f"{u.text} please", "word"),
        (open_text, "char"),
        (lambda u: "".join(chr(0x4E00 + ord(c)) for c in open_text(u)), "char"),
    ],
)
def test_tokens_suit_the_text_with_and_without_a_model(work, text, unit):
    respell(work, lambda u: replace(u, text=text(u)))
    for system in tiny_options(), ["--init", "exp/lite"]:
        changes = lrkit("suggest", "--train", "data/train", *system).out.splitlines()
        assert load_config("lite", changes=changes).tokens.unit == unit
    adapt("new")
    new = ModelDir(work / "new")
    assert all(new.tokenizer.can_write(u.text) for u in read_data_dir(work / "data/train"))
    unchanged = new.tokenizer.tokens == ModelDir(work / "exp/lite").tokenizer.tokens
    assert [bool(phase.freeze) for phase in new.config.train.phases.values()] == [unchanged] * 2


def test_subwords_are_replaced_only_for_another_script():
    pieces = Tokenizer.build(TokenSettings(unit="sentencepiece", size=30), TEXTS)
    assert suggestions._can_grow_into(pieces, ["open the café"])
    assert not suggestions._can_grow_into(pieces, ["включи свет on"])


def test_little_data_gets_more_epochs_and_much_gets_one_member(corpus, monkeypatch):
    def suggested():
        changes = suggestions.suggest(tiny_config("model.members=3"), [corpus / "data/train"])
        return tiny_config("model.members=3", *changes)

    assert suggested().train.epochs > tiny_config().train.epochs and suggested().model.members == 3
    monkeypatch.setattr(suggestions, "MUCH", 100)
    assert suggested().model.members == 1


def test_the_first_models_grammar_stays_unless_it_rules_out_training_sentences(work):
    slot = "|".join(ModelDir(work / "exp/lite").tokenizer.tokens[2:])
    write_files(work, grammar=f"[{slot}] " * 12)
    lrkit("tune", "--model", "exp/lite", "--grammar", "grammar")
    tune = "--inherit", "exp/lite", "--lm", "none", "--lm", "lm.arpa"
    adapt("same")
    lrkit("tune", "--model", "same", *tune)
    stored = json.loads((work / "same/decoding/index.json").read_text())["grammar"]
    assert (work / "same/decoding" / stored).read_text() == (work / "grammar").read_text()
    first = read_data_dir(work / "data/train")[0].id
    respell(work, lambda u: replace(u, text="novel") if u.id == first else u)
    adapt("other")
    assert "training sentence 'novel'" in lrkit("tune", "--model", "other", *tune).err
    assert not json.loads((work / "other/decoding/index.json").read_text())["grammar"]


def test_an_inherited_set_up_gives_way_only_to_a_clear_gain():
    hundred = {"a": "word " * 100}
    assert _clearly_fewer(25, 20, hundred) and not _clearly_fewer(25, 21, hundred)
    assert not _clearly_fewer(1, 0, hundred)
