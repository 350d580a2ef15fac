"""Output units, built from the training text: characters, words or SentencePiece subwords."""

import io
import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_text, write_bytes, write_lines
from lrkit.core.settings import Settings

# CTC never needs an end of sentence and a decoder never needs a blank, so they share an id.
BLANK = END = 0
UNKNOWN = 1
SPECIAL_TOKENS = ("<blank>", "<unk>")
UNUSED = "<unused>"
"""An imported model's spare output, where its toolkit kept the end apart from the blank."""
WORD_START = "▁"

Unit = Literal["char", "word", "sentencepiece"]


class TokenSettings(Settings):
    unit: Unit = "char"
    """The tokens are built from the training text, with a blank and an unknown token."""
    size: int = Field(5000, gt=len(SPECIAL_TOKENS))
    """The most tokens. Rarer words or characters become <unk>."""
    published: PositiveInt | None = None
    """How many outputs the published model has. Only `info` uses it, to count parameters."""


class Tokenizer:
    """Maps normalised text to token ids and back."""

    def __init__(self, unit: Unit, tokens: Sequence[str], piece_model: bytes | None = None):
        self.unit = unit
        self.tokens = list(tokens)
        self.piece_model = piece_model
        self._ids = {token: number for number, token in enumerate(tokens) if number != BLANK}
        if piece_model:
            import sentencepiece

            self._pieces = sentencepiece.SentencePieceProcessor(model_proto=piece_model)
        self.unused = [self._ids[UNUSED]] if unit != "word" and UNUSED in self._ids else []
        """The tokens that are never said."""
        self.spellings = [self._spelling(number) for number in range(len(tokens))]
        """What each token adds to the text; a space marks a word boundary."""

    def __len__(self) -> int:
        return len(self.tokens)

    def _spelling(self, number: int) -> str:
        if number == BLANK or number in self.unused:
            return ""
        token = self.tokens[number]
        return f" {token} " if self.unit == "word" else token.replace(WORD_START, " ")

    def encode(self, text: str) -> list[int]:
        if self.unit == "sentencepiece":
            pieces = self._pieces.encode(text, out_type=str)
            return [number for piece in pieces for number in self._encode_piece(piece)]
        return [self._ids.get(token, UNKNOWN) for token in _split(text, self.unit)]

    def _encode_piece(self, piece: str) -> list[int]:
        """A run of characters that SentencePiece lacks is one piece. Some may be added tokens."""
        if piece in self._ids:
            return [self._ids[piece]]
        runs = groupby(self._ids.get(character, UNKNOWN) for character in piece)
        return [n for number, run in runs for n in ([number] if number == UNKNOWN else run)]

    def can_write(self, word: str) -> bool:
        return UNKNOWN not in self.encode(word)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join("".join(self.spellings[number] for number in ids).split())

    def missing(self, texts: Iterable[str]) -> list[str]:
        """The words or else the characters that it lacks for `texts`, the commonest first.

        >>> Tokenizer("char", [*SPECIAL_TOKENS, "a", "b"]).missing(["ab éé", "a"])
        ['é', '▁']
        """
        counts = Counter(token for text in texts for token in _split(text, self.unit))
        lacking = counts.keys() - {*self.tokens, *SPECIAL_TOKENS}
        return sorted(lacking, key=lambda token: (-counts[token], token))

    def extended(self, texts: Iterable[str], most: int) -> Self:
        """With up to `most` more tokens after its own, whose ids stay."""
        more = sorted(self.missing(texts)[:most])
        return type(self)(self.unit, [*self.tokens, *more], self.piece_model)

    @classmethod
    def build(cls, settings: TokenSettings, texts: Sequence[str]) -> Self:
        if settings.unit == "sentencepiece":
            return cls(settings.unit, *_train_pieces(texts, settings.size))
        return cls(settings.unit, SPECIAL_TOKENS).extended(
            texts, settings.size - len(SPECIAL_TOKENS)
        )

    @classmethod
    def of_pieces(cls, tokens: Sequence[str], scores: Mapping[str, float]) -> Self:
        """Subwords that were learned elsewhere. Without scores, text is split into the fewest."""
        return cls("sentencepiece", tokens, _unigram_model(tokens, scores))

    def save(self, directory: Path) -> None:
        write_lines(directory / "tokens.txt", self.tokens)
        if self.piece_model:
            write_bytes(directory / "tokens.model", self.piece_model)

    @classmethod
    def load(cls, unit: Unit, directory: Path) -> Self:
        # Not `read_lines`, which would drop a byte order mark that became a token.
        lines = read_text(path := directory / "tokens.txt").split("\n")
        if not (tokens := list(filter(None, map(str.strip, lines)))):
            raise LrkitError(f"{path}: it has no tokens")
        if unit != "sentencepiece":
            return cls(unit, tokens)
        if pieces := (path := directory / "tokens.model").read_bytes():
            with suppress(RuntimeError):
                return cls(unit, tokens, pieces)
        raise LrkitError(f"{path}: not a SentencePiece model")


def _split(text: str, unit: Unit) -> list[str]:
    return text.split() if unit == "word" else list(text.replace(" ", WORD_START))


def _train_pieces(texts: Sequence[str], size: int) -> tuple[list[str], bytes]:
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            pad_id=BLANK,
            pad_piece=SPECIAL_TOKENS[BLANK],
            unk_id=UNKNOWN,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # the pieces depend on the number of threads
            minloglevel=2,
        )
    except RuntimeError as error:
        raise LrkitError(f"cannot learn {size} SentencePiece tokens: {error}") from None
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [pieces.id_to_piece(number) for number in range(len(pieces))], model.getvalue()


def _unigram_model(tokens: Sequence[str], scores: Mapping[str, float]) -> bytes:
    """A ModelProto of sentencepiece_model.proto, which the library can make only by training."""

    def field(number: int, content: bytes) -> bytes:
        head, size = bytearray([number << 3 | 2]), len(content)
        while size >= 128:
            head.append(size % 128 + 128)
            size //= 128
        return bytes([*head, size]) + content

    normal, unknown, control = 1, 2, 3
    kinds = {SPECIAL_TOKENS[BLANK]: control, SPECIAL_TOKENS[UNKNOWN]: unknown, UNUSED: control}
    lowest, pieces = min([-1.0, *scores.values()]), []
    for token in tokens:
        score, kind = scores.get(token, lowest), kinds.get(token, normal)
        rest = struct.pack("<BfBB", 2 << 3 | 5, score, 3 << 3, kind)
        pieces.append(field(1, field(1, token.encode()) + rest))
    return b"".join(pieces) + field(3, field(1, b"identity"))
