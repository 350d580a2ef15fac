"""From raw footage to a corpus."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import copy_file, locked, read_json, write_bytes, write_json, write_lines
from lrkit.core.fingerprint import Stamp, long_fingerprint
from lrkit.core.jobs import Jobs, run_jobs
from lrkit.core.log import log, progress, stage_log
from lrkit.corpora.layout import names_in
from lrkit.media.landmark_file import find_landmark_file
from lrkit.mining.corpus import held_videos, require_held, table_digests, write_corpus
from lrkit.mining.harvest import Mined
from lrkit.mining.job import Mining
from lrkit.mining.pretrained import require_extra
from lrkit.mining.self_training import Syncing
from lrkit.mining.settings import MiningSettings
from lrkit.mining.sources import Source, find_sources
from lrkit.mining.summary import Summary, summarise, summary_lines, write_contact_sheet

RECORD, CLAIM = "mine.json", ".mined"
FEW_LINES = 1000


def mine(
    videos: Sequence[Path],
    out: Path,
    settings: MiningSettings,
    syncing: Syncing,
    *,
    subtitles: Sequence[Path] = (),
    lists: Mapping[str, Path | None],
    min_kept: float = 0.5,
    jobs: Jobs = None,
    landmark_model: Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """`lists` may name the videos for dev and for test."""
    require_extra()
    earlier = read_json(out / RECORD)["videos"] if (out / RECORD).exists() else {}
    named = {video: name for name, video in earlier.items()}
    sources, refused = find_sources(videos, subtitles, settings.language, out, named)
    held, landmark_model = held_videos(sources, lists), find_landmark_file(landmark_model)
    if not overwrite:
        _require_nothing_lost(out, named, [*refused, *(source.video for source in sources)])
    plan = Mining(out.resolve(), settings, syncing, landmark_model)
    with locked(out), stage_log(out / "log" / "mine.log"):
        (out / CLAIM).touch()
        total = len(sources) + len(refused)
        sources = _study(plan, sources, refused, jobs)
        if len(sources) < max(min_kept * total, 1):
            advice = ". To go on with those, lower --min-kept" * bool(sources)
            raise LrkitError(f"{len(sources)} of {total} videos can be used{advice}")
        spoken = {plan.footage(source): plan.script(source).lines for source in sources}
        plan = replace(plan, syncing=syncing.trained_on(spoken, plan.out / "sync"))
        # Judging these takes less time than starting a process.
        jobs = jobs if sum(map(len, spoken.values())) > FEW_LINES else 1
        mined = sorted(run_jobs(plan.harvest, sources, jobs, out / "log"))
        require_held(mined, held)
        return _write(plan, mined, refused, held, overwrite)


def _require_nothing_lost(out: Path, earlier: Collection[str], videos: Sequence[Path]) -> None:
    """A video may have been moved."""
    others = [name for name in names_in(out) if name != "log"] if out.is_dir() else []
    if others and not (out / CLAIM).exists():
        raise LrkitError(
            f"{out} has other files ({some(others)}); choose another --out, or replace its "
            "tables with --overwrite"
        )
    if missing := Counter(Path(video).name for video in earlier) - Counter(v.name for v in videos):
        raise LrkitError(
            f"{out} also holds {some(missing)}. Name all of its videos to add to it, or leave "
            "those out with --overwrite"
        )


def _study(
    plan: Mining, sources: Sequence[Source], refused: dict[Path, str], jobs: Jobs
) -> list[Source]:
    """Those that can be used. The others are added to `refused`."""
    for fault in refused.values():
        log.warning("%s", fault)
    if unsubtitled := [source.video.name for source in sources if not source.subtitles]:
        log.info("no subtitles for %s, so %s writes the text, which is marked model-labelled",
                 some(unsubtitled), plan.settings.transcriber)  # fmt: skip
    new = [source for source in sources if not plan.has_studied(source)]
    largest_first = sorted(new, key=lambda source: -source.video.stat().st_size)
    with progress("mining", len(new)) as advance:
        studied = run_jobs(plan.study, largest_first, jobs, plan.out / "log")
        for done, (source, failure) in enumerate(studied, 1):
            advance(1)
            if failure:
                refused[source.video] = failure
                log.warning("%s", failure)
                continue
            script, place = plan.script(source), f"[{done}/{len(new)}] {source.video.name}"
            log.info("%s: %d sentences found in the sound", place, len(script.lines))
            if len(script.dropped) > 3 * len(script.lines) and source.subtitles:
                log.warning("%s: little of it is heard; check that it is this video's, its "
                            "--language, and --max-lag", source.subtitles)  # fmt: skip
    return [source for source in sources if source.video not in refused]


def _write(
    plan: Mining,
    mined: Sequence[Mined],
    refused: Mapping[Path, str],
    held: Mapping[str, str],
    overwrite: bool,
) -> Summary:
    out, summary = plan.out, summarise(mined)
    faults = {str(video): refused[video] for video in sorted(refused)}
    # Only the record is watched, so that a rerun does not undo corrections made to the tables.
    stamp = Stamp(out / CLAIM, long_fingerprint(mined, faults, held), [out / RECORD])
    finished = stamp.path.stat().st_size and (out / RECORD).exists()
    written, found = read_json(out / RECORD)["tables"] if finished else {}, table_digests(out)
    if stamp.is_current() and written.keys() <= found.keys():
        log.info("%s is up to date", out)
        return summary
    if edited := [name for name in written if found.get(name, written[name]) != written[name]]:
        if not overwrite:
            raise LrkitError(
                f"{out}: {some(edited)} was edited, and must now be written anew. Make corrections "
                "in the subtitles, and go on with --overwrite, which keeps the table in .backup"
            )
        for name in edited:
            copy_file(out / name, out / ".backup" / found[name][:8] / name)
    write_bytes(stamp.path, b"")
    write_corpus(out, mined, refused, held)
    write_contact_sheet(out / "contact_sheet.png", mined)
    write_lines(out / "summary.txt", summary_lines(summary))
    videos = {video.source.name: str(video.source.video) for video in mined}
    record = {"settings": plan.settings.plain(), "videos": videos, "refused": faults}
    write_json(out / RECORD, record | {"summary": summary, "tables": table_digests(out)})
    stamp.record()
    return summary
