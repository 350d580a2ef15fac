"""`lrkit align`: the times of the words of a known text."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import write_lines
from lrkit.core.log import log
from lrkit.core.outputs import replacing, require_replaceable
from lrkit.data.tables import write_table
from lrkit.decoding.conditions import features_for
from lrkit.decoding.confidence import checked_minimum, token_posteriors
from lrkit.decoding.recognizer import Encoding, TrainedRecognizer
from lrkit.decoding.word_times import SpokenWord, fit_words
from lrkit.text.tokens import UNKNOWN
from lrkit.transcribe.outputs import require_free
from lrkit.transcribe.source import InputSettings, read_clip
from lrkit.transcribe.writers import recording_name

LEAST_FIT, LEAST_WORD_FIT = 0.06, 0.005
"""Posteriors per token. A clip's own text has a geometric mean of 0.08 or more, on GRID's dev clips
however they were filmed; another sentence rarely has 0.05."""


class CannotAlign(LrkitError):
    """The message is the cause alone."""


def align_data(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    min_confidence: float | None = None,
) -> Path:
    """Write a CTM, and beside it the utterances that are not in it. Returns the CTM's path."""
    least, model = checked_minimum(min_confidence, LEAST_FIT), TrainedRecognizer(model_dir, device)
    data = data or model.files.data_dir("test")
    features = features_for(model.files, data, model.config.model.modality)
    features.require_transcripts()
    out = out or features.directory / "words.ctm"
    listing, total = out.with_name(f"{out.name}.rejected"), len(features.utterances)
    require_replaceable([out], "align", overwrite)
    texts = {utterance.id: utterance.text or "" for utterance in features.kept}
    _warn_of_unknown_words(model, list(texts.values()))
    lines, rejected = [], dict(features.rejected)
    for name, encoding in model.encode_all(features, "aligning"):
        try:
            words = align_text(model, encoding, texts[name])
            _require_fit(model, words, least)
            lines += [word.ctm_line(name) for word in words]
        except CannotAlign as cause:
            rejected[name] = str(cause)
    with replacing(listing, "align", overwrite) as temporary:
        write_table(temporary, rejected)
    if not lines:
        raise LrkitError(f"{features.directory}: no utterance can be aligned; see {listing}")
    _write(out, lines, overwrite)
    log.info("%s: %d of the %d utterances of %s", out, total - len(rejected), total,
             features.directory)  # fmt: skip
    if rejected:
        log.warning("cannot align %s; the reasons are in %s", some(rejected), listing)
    return out


def align_video(
    model_dir: Path,
    video: Path,
    text: str,
    *,
    out: Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    min_confidence: float | None = None,
    landmark_model: Path | None = None,
    face: int | None = None,
    cropped: bool = False,
) -> list[str]:
    """The lines of a CTM, which are also written to any `out`."""
    if out:
        require_free(out, overwrite, [video], "align")
    least, model = checked_minimum(min_confidence, LEAST_FIT), TrainedRecognizer(model_dir, device)
    clip = read_clip(video, InputSettings.of(model.files, landmark_model, face, cropped))
    encoding = model.encode(clip)
    _warn_of_unknown_words(model, [text])
    try:
        words = align_text(model, encoding, text)
        _require_fit(model, words, least)
    except CannotAlign as cause:
        raise LrkitError(f"{video}: {cause}") from None
    if missed := [word for word, fit in _fits(model, words) if fit < LEAST_WORD_FIT]:
        log.warning("%s: the model does not find %s in it; check the text", video, some(missed))
    lines = [word.ctm_line(recording_name(video)) for word in words]
    if out:
        _write(out, lines, overwrite)
    return lines


def _write(out: Path, lines: Sequence[str], overwrite: bool) -> None:
    with replacing(out, "align", overwrite) as temporary:
        write_lines(temporary, lines)


def align_text(model: TrainedRecognizer, encoding: Encoding, text: str) -> list[SpokenWord]:
    """One for each word of `text`, as it is spelled there."""
    written, tokenizer = text.split(), model.tokenizer
    # To a model, "well-known" is two words and a dash is none. One for Mandarin has no space.
    spellings = [tokenizer.encode(model.config.text.normalize(word)) for word in written]
    space = [token for token in tokenizer.encode(" ") if token != UNKNOWN]
    tokens = [token for spelling in spellings if spelling for token in space + spelling][
        len(space) :
    ]
    letters = [tokenizer.decode(spelling).replace(" ", "") for spelling in spellings]
    if not any(letters):
        raise CannotAlign("its text has no words")
    if (spoken := fit_words(model, encoding, tokens, list(filter(None, letters)))) is None:
        raise CannotAlign(f"it is too short for the {len(tokens)} tokens of its text")
    words, remaining, reached = [], iter(spoken), spoken[0].start
    for word, is_read in zip(written, letters, strict=True):
        timed = next(remaining) if is_read else SpokenWord(word, reached, reached, 1.0)
        words.append(timed._replace(word=word))
        reached = timed.end
    return words


def _fits(model: TrainedRecognizer, words: Sequence[SpokenWord]) -> list[tuple[str, float]]:
    """The words that the model can spell, each with its posterior per token."""
    fits = []
    for word in words:
        text = model.config.text.normalize(word.word)
        if text and all(map(model.tokenizer.can_write, text.split())):
            (fit,) = token_posteriors([word], len(model.tokenizer.encode(text)))
            fits.append((word.word, fit))
    return fits


def _require_fit(model: TrainedRecognizer, words: Sequence[SpokenWord], least: float) -> None:
    fits = [fit for _, fit in _fits(model, words)]
    if (mean := geometric_mean(fits) if fits else 0) < least:
        raise CannotAlign(
            f"the text does not fit the video (confidence {mean:.3f}): other words are said, or "
            "the model does not know this face or these words; --min-confidence 0 aligns it anyway"
        )


def _warn_of_unknown_words(model: TrainedRecognizer, texts: Sequence[str]) -> None:
    words = dict.fromkeys(w for text in texts for w in model.config.text.normalize(text).split())
    if unknown := [word for word in words if not model.tokenizer.can_write(word)]:
        log.warning("%s cannot spell %s, so their times are rough", model.files.path, some(unknown))
