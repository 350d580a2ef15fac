import pytest

from lrkit.text.normalize import TextSettings
from lrkit.text.tokens import BLANK, UNKNOWN, Tokenizer, TokenSettings

TEXTS = ["we've got 12 boxes", "سلام دنیا", "今天 天气 晴好", "hello hello zoë"] * 5


@pytest.mark.parametrize("unit", ["char", "word", "sentencepiece"])
def test_any_script_survives_encoding_and_saving(unit, tmp_path):
    built = Tokenizer.build(TokenSettings(unit=unit, size=60), TEXTS)
    built.save(tmp_path)
    loaded = Tokenizer.load(unit, tmp_path)
    for text in TEXTS:
        ids = loaded.encode(text)
        assert ids == built.encode(text) and not {BLANK, UNKNOWN} & set(ids)
        assert loaded.decode(ids) == text
    assert UNKNOWN in loaded.encode("ж")


def test_the_rarest_words_become_unknown():
    tokenizer = Tokenizer.build(TokenSettings(unit="word", size=4), ["b b c c a"])
    assert tokenizer.decode(tokenizer.encode("a b c")) == "<unk> b c"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WE’VE got\t12.", "we've got 12"),
        ("Zoe\u0308's 'well-known'", "zoë's well known"),
        ("你好，世界。", "你好 世界"),
    ],
)
def test_normalisation_is_settled_after_one_pass(text, expected):
    assert TextSettings().normalize(text) == TextSettings().normalize(expected) == expected
