"""The last step of every corpus: writing its splits, and what was left out of them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import write_json
from lrkit.core.fingerprint import Stamp, long_fingerprint
from lrkit.core.log import log
from lrkit.data.directory import FACE_POSITION, Utterance, write_data_dir
from lrkit.data.splits import shared_footage
from lrkit.data.tables import write_table


def write_splits(
    out: Path,
    splits: Mapping[str, Sequence[Utterance]],
    *,
    settings: Mapping[str, object],
    rejected: Mapping[str, str],
    face: Mapping[str, object] | None = None,
) -> None:
    """Write `out/<split>`, `out/rejected` and `out/prep.json`, unless they are current."""
    if empty := [name for name, utterances in splits.items() if not utterances]:
        raise LrkitError(f"{out}: the corpus and options leave nothing for {some(empty)}")
    for used, held in combinations(("train", "dev", "test"), 2):
        if leaked := shared_footage(splits[used], splits[held], follow_links=False):
            raise LrkitError(f"{out}: {used} and {held} would share {some(leaked)}")
    sizes = {name: len(utterances) for name, utterances in splits.items()}
    summary = ", ".join(f"{name} {size}" for name, size in sizes.items())
    # Only the record is watched, so that a rerun does not undo corrections made to the tables.
    record = out / "prep.json"
    stamp = Stamp(out / ".stamp", long_fingerprint(splits, settings, rejected, face), [record])
    tables = (out / name / table for name in splits for table in _tables(splits[name], face))
    if stamp.is_current() and all(table.exists() for table in tables):
        log.info("%s is up to date: %s", out, summary)
        return
    stamp.path.unlink(missing_ok=True)
    for name, utterances in splits.items():
        write_data_dir(out / name, utterances)
        if face:
            write_json(out / name / FACE_POSITION, face)
        else:
            (out / name / FACE_POSITION).unlink(missing_ok=True)
    write_table(out / "rejected", rejected)
    write_json(
        record,
        {**settings, "splits": " ".join(splits), "utterances": sizes, "rejected": len(rejected)},
    )
    stamp.record()
    log.info("%s: %s, rejected %d", out, summary, len(rejected))
    if rejected:
        log.warning("the reasons for the rejections are in %s", out / "rejected")


def _tables(utterances: Sequence[Utterance], face: object) -> list[str]:
    optional = {
        "wav.scp": any(u.audio for u in utterances),
        "words.ctm": any(u.words for u in utterances),
        FACE_POSITION: face,
    }
    return ["utt2spk", "spk2utt", "text", "video.scp", *filter(optional.get, optional)]
