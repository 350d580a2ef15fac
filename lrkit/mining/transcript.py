"""A video's text: from its subtitles, a grammar or Whisper, checked, and in one language."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

from lrkit.core.errors import LrkitError
from lrkit.core.log import log
from lrkit.mining.alignment import align, words_between
from lrkit.mining.grammar import GrammarTranscriber
from lrkit.mining.recognizers import STEP_RATE, Posteriors, Whisper, Window, speech_windows
from lrkit.mining.results import Dropped, Transcript
from lrkit.mining.settings import LANGUAGE_DETECTOR, TRANSCRIBER, MiningSettings
from lrkit.mining.subtitles import cut_sentences, spoken_lines
from lrkit.transcribe.writers import Cue

LEAST_SPELLED = 0.3
"""The share of the aligner's own words that are in the text, if its language is in no doubt."""


def make_transcript(
    cues: Sequence[Cue] | None, heard: Posteriors, settings: MiningSettings, store: Path
) -> Transcript:
    """What Whisper writes is kept under `store`."""
    whisper = Whisper(settings.transcriber, heard.device, settings.language)
    subtitled = cues is not None
    if cues is not None:
        transcript = align(cut_sentences(cues), heard, settings)
        foreign = _foreign_windows(transcript, heard, whisper)
    else:
        grammar = GrammarTranscriber(settings.grammar, heard, settings.language)
        fitted = {span: grammar.cues(*span) for span in speech_windows(heard)}
        windows = list(whisper.transcribe(heard, [s for s in fitted if not fitted[s]], store))
        cues = [Cue(w.start, w.end, said) for w in windows if (said := spoken_lines([w.text]))]
        cues = sorted([*cues, *(cue for own in fitted.values() for cue in own)])
        transcript = align(cut_sentences(cues), heard, settings)
        foreign = [window for window in windows if window.language]

    def is_foreign(span: Dropped) -> bool:
        return any(w.start <= (span.start + span.end) / 2 <= w.end for w in foreign)

    lines = [line for line in transcript.lines if not is_foreign(line.dropped("language"))]
    dropped = [span for span in transcript.dropped if not is_foreign(span)]
    dropped += [Dropped(w.start, w.end, f"({w.language})", "language") for w in foreign]
    # Text that is seldom heard may be made up, translated, or another video's.
    confirmed = sum(len(line.words) for line in lines)
    trusted = (
        subtitled and not foreign and 4 * confirmed > len(" ".join(transcript.sentences).split())
    )
    return Transcript(
        lines=lines,
        dropped=sorted(dropped),
        sentences=transcript.sentences if trusted else [line.text for line in lines],
        heard=transcript.heard,
        language=mode(window.language for window in foreign) if foreign else "",
    )


def _foreign_windows(transcript: Transcript, heard: Posteriors, whisper: Whisper) -> list[Window]:
    """An English aligner agrees with French subtitles, but does not spell their words by itself.

    So Whisper is asked about speech in which it does not, and no other.
    """
    if whisper.name == TRANSCRIBER:
        whisper = whisper._replace(name=LANGUAGE_DETECTOR)
    foreign = []
    written = sorted((timed.start, timed.word) for line in transcript.lines for timed in line.words)
    for start, end in speech_windows(heard):
        own, expected = (
            words_between(words, start / STEP_RATE, end / STEP_RATE)
            for words in (transcript.heard, written)
        )
        if (Counter(own) & Counter(expected)).total() < LEAST_SPELLED * len(own):
            try:
                language, _ = whisper.recognize(heard.audio(start, end), write=False)
            except LrkitError as error:  # subtitled videos can be mined without Whisper
                log.warning("the spoken language is not checked. %s", error)
                break
            foreign += [Window(start / STEP_RATE, end / STEP_RATE, language, "")] * bool(language)
    return foreign
