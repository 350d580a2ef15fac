"""Whether utterances that a program made would come back from Kaldi tables as they went in."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.data.directory import Utterance


def check_utterances(directory: Path, utterances: Sequence[Utterance]) -> None:
    if not utterances:
        raise LrkitError(f"{directory}: there are no utterances to write")
    ids = Counter(u.id for u in utterances)
    files = {u.recording: (u.video, u.audio) for u in utterances}
    texts = any(u.text is not None for u in utterances)
    segments = any(u.segment for u in utterances)

    def has_spaces(u: Utterance) -> bool:
        fields = u.id, u.speaker, u.recording, *(timed.word for timed in u.words)
        return any(field.split() != [field] for field in fields)

    def has_line_break(u: Utterance) -> bool:
        return bool(set(f"{u.text}{u.video}{u.audio}{u.subset}{u.matrix}{u.track}") & set("\r\n\0"))

    for fault, has in {
        "an id that is repeated": lambda u: ids[u.id] > 1,
        "an id, speaker, recording or timed word that is empty or has a space": has_spaces,
        "a line break in a text or path": has_line_break,
        "neither video nor audio": lambda u: not (u.video or u.audio or u.matrix),
        "no text, while others have one": lambda u: texts and u.text is None,
        "no segment, while others have one": lambda u: segments and not u.segment,
        "other files than the same recording": lambda u: files[u.recording] != (u.video, u.audio),
    }.items():
        if faulty := [repr(u.id) for u in utterances if has(u)]:
            raise LrkitError(f"{directory}: cannot write {some(faulty)}, with {fault}")
