"""From raw footage to a corpus: two passes over each video, and then the tables."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Literal

import cv2

from lrkit.core.errors import LrkitError, MediaError, some
from lrkit.core.files import copy_file, locked, read_json, remove, write_bytes, write_json
from lrkit.core.fingerprint import Stamp, file_digest, file_status, fingerprint, long_fingerprint
from lrkit.core.jobs import Jobs, run_jobs
from lrkit.core.log import log, progress, stage_log
from lrkit.core.slurm import Cluster
from lrkit.corpora.layout import names_in
from lrkit.experiment.device import choose_device
from lrkit.media.landmark_file import find_landmark_file, landmark_digest
from lrkit.mining.clips import cut_clips, pack_tracks, write_audio_in_step
from lrkit.mining.corpus import (
    held_videos,
    remove_unused,
    require_held,
    table_digests,
    write_corpus,
)
from lrkit.mining.diarization import with_speakers
from lrkit.mining.footage import TRACKER, Footage
from lrkit.mining.recognizers import Posteriors, model_version, require_extra
from lrkit.mining.report import REVIEW, Summary, summarize, write_report
from lrkit.mining.results import Mined, Transcript, VideoResult
from lrkit.mining.settings import MiningSettings
from lrkit.mining.sources import Source, find_sources, short_name
from lrkit.mining.subtitles import read_cues
from lrkit.mining.transcript import make_transcript
from lrkit.sync.model import SyncModel
from lrkit.transcribe.writers import Cue

TRANSCRIPT, RESULT = "script.json", "result.json"
RECORD, CLAIM = "mine.json", ".mined"
FEW_LINES = 1000
ALIGNMENT = 2
"""Its version. Text that another aligned is aligned again."""
type Task = tuple[Source, Literal["audio", "words", "faces"]]
"""Words and faces are separate jobs, so that one video keeps two cores busy."""


@dataclass(frozen=True)
class Mining:
    """What the videos of one corpus have in common."""

    out: Path
    settings: MiningSettings
    sync_model: SyncModel
    device: str
    landmark_model: Path

    def footage(self, source: Source) -> Footage:
        work, audio = self.out / "work" / source.name, self.out / "sound" / f"{source.name}.wav"
        return Footage(source.video, work, audio)

    def transcript(self, source: Source) -> Transcript:
        return Transcript.read(self.footage(source).work / TRANSCRIPT)

    def is_analyzed(self, source: Source) -> bool:
        return self._analyzed(source).is_current()

    def _analyzed(self, source: Source) -> Stamp:
        """A quick one, by the files' status, which spares a job the thorough ones."""
        footage, settings = self.footage(source), self.settings
        files = [source.subtitles, footage.audio_file]
        files += [footage.work / name for name in (TRANSCRIPT, "faces")]
        inputs = fingerprint(
            [footage.version, TRACKER, landmark_digest(self.landmark_model)],
            [(file, file and file_status(file)) for file in files],
            [ALIGNMENT, settings.plain()],
            [model_version(name) for name in (settings.aligner, settings.transcriber)],
        )
        return Stamp(footage.work / ".studied", inputs, [])

    def record_analyzed(self, source: Source) -> None:
        self._analyzed(source).record()

    def analyze(self, task: Task) -> tuple[Task, str | None]:
        """Also gives what is wrong with the video, if anything."""
        cv2.setNumThreads(1)
        source, subject = task
        footage = self.footage(source)
        try:
            cues = _cues(source.subtitles) if source.subtitles and subject != "faces" else None
            if subject == "audio":
                footage.store_audio()
            elif subject == "words":
                self._store_transcript(footage, cues)
            else:
                footage.store_faces(self.landmark_model)
        except MediaError as error:
            return task, str(error)
        return task, None

    def _store_transcript(self, footage: Footage, cues: list[Cue] | None) -> None:
        settings = self.settings
        text = model_version(settings.transcriber) if cues is None else cues
        footage.keep(
            footage.work / TRANSCRIPT,
            [ALIGNMENT, text, settings.plain(), model_version(settings.aligner)],
            lambda path: _store(path, self._align(footage, cues)),
        )

    def _align(self, footage: Footage, cues: list[Cue] | None) -> Transcript:
        samples, device = footage.audio.ravel(), self.device
        store = footage.work / "heard" / footage.version
        for other in {*store.parent.glob("*")} - {store}:  # the video has changed since
            remove(other)
        heard = Posteriors(self.settings.aligner, device, samples, store)
        return make_transcript(cues, heard, self.settings, store)

    def collect(self, source: Source) -> Mined:
        """Decide on each of its lines, and write the files that its clips need."""
        footage = self.footage(source)
        analyzed = [file_digest(footage.work / name) for name in (TRANSCRIPT, "faces")]
        inputs = [analyzed, self.sync_model.version, self.settings.max_seconds]
        footage.keep(footage.work / RESULT, inputs, lambda p: _store(p, self._decide(source)))
        result = VideoResult.read(footage.work / RESULT)
        clips, audio = result.clips, footage.audio_file
        # Named by content, so that no table that points to an earlier one is spoiled.
        packed, places = pack_tracks(footage, clips)
        tracks = self.out / "tracks" / f"{source.name}.{sha256(packed).hexdigest()[:8]}.tracks"
        footage.keep(tracks, None, lambda path: path.write_bytes(packed))
        if any(clip.offset for clip in clips):
            shifts = [(clip.end, clip.offset) for clip in clips]
            audio = audio.with_suffix(f".{fingerprint(footage.version, shifts)[:8]}.wav")
            footage.keep(audio, shifts, lambda path: write_audio_in_step(path, footage, shifts))
        return Mined(source, result, tracks, places, audio, footage.audio_file)

    def _decide(self, source: Source) -> VideoResult:
        footage, transcript = self.footage(source), self.transcript(source)
        clips, faceless, dropped = cut_clips(
            footage, transcript.lines, self.sync_model, self.settings.max_seconds
        )
        *cuts, frames = footage.faces.shot_ends
        return VideoResult(
            frames=frames,
            cuts=cuts,
            clips=with_speakers(source.video, footage.faces.tracks, clips),
            faceless=faceless,
            dropped=sorted(transcript.dropped + dropped, key=lambda own: own[:4]),
            sentences=transcript.sentences,
            language=transcript.language,
        )


def _cues(path: Path) -> list[Cue]:
    try:
        return read_cues(path)
    except LrkitError as error:
        raise MediaError(str(error)) from None


def _store(path: Path, value: Transcript | VideoResult) -> None:
    path.write_text(value.model_dump_json(), encoding="utf-8")


def mine(
    videos: Sequence[Path],
    out: Path,
    settings: MiningSettings,
    sync_model: SyncModel,
    *,
    device: str = "auto",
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
    plan = Mining(out.resolve(), settings, sync_model, device, landmark_model)
    with locked(out), stage_log(out / "log" / "mine.log"):
        (out / CLAIM).touch()
        names = [source.name for source in sources]
        names += [named.get(str(video), short_name(video)) for video in refused]
        total = len(sources) + len(refused)
        sources = _analyze(plan, sources, refused, jobs)
        if len(sources) < max(min_kept * total, 1):
            advice = ". To go on with those, lower --min-kept" * bool(sources)
            raise LrkitError(f"{len(sources)} of {total} videos can be used{advice}")
        # Scoring so few takes less time than starting a process.
        jobs = jobs if sum(len(plan.transcript(s).lines) for s in sources) > FEW_LINES else 1
        mined = sorted(run_jobs(plan.collect, sources, jobs, out / "log"))
        require_held(mined, held)
        summary = _write(plan, mined, refused, held, overwrite)
        remove_unused(plan.out, mined, names if overwrite else None)
        return summary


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


def _analyze(
    plan: Mining, sources: Sequence[Source], refused: dict[Path, str], jobs: Jobs
) -> list[Source]:
    """Those that can be used. The others are added to `refused`."""
    for fault in refused.values():
        log.warning("%s", fault)
    if unsubtitled := [source.video.name for source in sources if not source.subtitles]:
        writer = "the grammar or " * bool(plan.settings.grammar) + plan.settings.transcriber
        log.info("no subtitles for %s, so %s gives the text, which is marked model-labelled",
                 some(unsubtitled), writer)  # fmt: skip
    new = [source for source in sources if not plan.is_analyzed(source)]
    with progress("mining", len(new)) as advance:
        for done, (source, failure) in enumerate(_run_analysis(plan, new, jobs), 1):
            advance(1)
            if failure:
                refused[source.video] = failure
                log.warning("%s", failure)
                continue
            transcript, place = plan.transcript(source), f"[{done}/{len(new)}] {source.video.name}"
            log.info("%s: %d sentences found in the audio", place, len(transcript.lines))
            if transcript.language:
                log.warning("%s: speech in %s is left out, as the corpus's --language is '%s'",
                            source.video, transcript.language, plan.settings.language)  # fmt: skip
            elif len(transcript.dropped) > 3 * len(transcript.lines) and source.subtitles:
                log.warning("%s: little of it is heard; check that it is this video's, and in the "
                            "spoken language", source.subtitles)  # fmt: skip
    return [source for source in sources if source.video not in refused]


def _run_analysis(
    plan: Mining, sources: Sequence[Source], jobs: Jobs
) -> Iterator[tuple[Source, str | None]]:
    """Each video as it is finished, with what is wrong with it."""
    largest_first = sorted(sources, key=lambda source: -source.video.stat().st_size)
    versions, faults = {s: _status(s) for s in sources}, dict[Source, list[str | None]]()
    run = partial(run_jobs, plan.analyze, logs=plan.out / "log", stop_at_error=True)
    # Reading the audio and the subtitles is quick, and spares an unusable video the rest.
    unusable = {s: f for (s, _), f in run([(s, "audio") for s in largest_first], jobs) if f}
    yield from unusable.items()
    tasks = list[Task]()
    for source in (source for source in largest_first if source not in unusable):
        tasks += [(source, "words"), (source, "faces")]
    results: Iterable[tuple[Task, str | None]] = run(tasks, jobs)
    if tasks and not isinstance(jobs, Cluster) and choose_device(plan.device).type != "cpu":
        results = chain(run(tasks[::2], 1), run(tasks[1::2], jobs))  # more would crowd the GPU
    for (source, _), fault in results:
        faults.setdefault(source, []).append(fault)
        if len(faults[source]) == 2:
            failure = next(filter(None, faults.pop(source)), None)
            if not failure and _status(source) == versions[source]:  # else it was edited meanwhile
                plan.record_analyzed(source)
            yield source, failure


def _status(source: Source) -> list[str | None]:
    return [file_status(file) for file in (source.video, source.subtitles) if file]


def _write(
    plan: Mining,
    mined: Sequence[Mined],
    refused: Mapping[Path, str],
    held: Mapping[str, str],
    overwrite: bool,
) -> Summary:
    out, summary = plan.out, summarize(mined, refused)
    faults = {str(video): refused[video] for video in sorted(refused)}
    # Only the record is watched, so that a rerun does not undo corrections made to the tables.
    stamp = Stamp(out / CLAIM, long_fingerprint(mined, faults, held), [out / RECORD])
    finished = stamp.path.stat().st_size and (out / RECORD).exists()
    written, found = read_json(out / RECORD)["tables"] if finished else {}, table_digests(out)
    if stamp.is_current() and written.keys() <= found.keys():
        log.info("%s is up to date", out)
        if not (out / REVIEW).exists():
            write_report(out, mined, summary, plan.transcript)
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
    write_report(out, mined, summary, plan.transcript)
    videos = {video.source.name: str(video.source.video) for video in mined}
    record = {"settings": plan.settings.plain(), "videos": videos, "refused": faults}
    figures = {"summary": summary.totals, "yield": [row._asdict() for row in summary.videos]}
    write_json(out / RECORD, record | figures | {"tables": table_digests(out)})
    stamp.record()
    return summary
