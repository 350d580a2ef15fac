"""The two passes over one video, which run side by side with those over others."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import cv2

from lrkit.core.errors import LrkitError, MediaError
from lrkit.core.fingerprint import Stamp, file_digest, file_status, fingerprint
from lrkit.media.landmark_file import landmark_digest
from lrkit.mining.aligning import align
from lrkit.mining.calibration import calibrated
from lrkit.mining.clips import cut_clips, pack_tracks, write_audio_in_step
from lrkit.mining.footage import TRACKER, Footage
from lrkit.mining.harvest import Harvest, Mined
from lrkit.mining.judging import judge, weigh
from lrkit.mining.listener import Listener
from lrkit.mining.pretrained import model_version
from lrkit.mining.script import Script
from lrkit.mining.self_training import Syncing
from lrkit.mining.sentences import cut_sentences
from lrkit.mining.settings import MiningSettings
from lrkit.mining.sources import Source
from lrkit.mining.subtitle_files import read_cues
from lrkit.mining.transcriber import transcribe
from lrkit.transcribe.writers import Cue

SCRIPT, HARVEST = "script.json", "harvest.json"


@dataclass(frozen=True)
class Mining:
    """What the videos of one corpus have in common."""

    out: Path
    settings: MiningSettings
    syncing: Syncing
    landmark_model: Path

    def footage(self, source: Source) -> Footage:
        work, audio = self.out / "work" / source.name, self.out / "sound" / f"{source.name}.wav"
        return Footage(source.video, work, audio, self.syncing.crop)

    def script(self, source: Source) -> Script:
        return Script.read(self.footage(source).work / SCRIPT)

    def has_studied(self, source: Source) -> bool:
        return self._studied(source).is_current()

    def _studied(self, source: Source) -> Stamp:
        """A quick one, by the files' status, which spares a job the thorough ones."""
        footage, settings = self.footage(source), self.settings
        files = [source.subtitles, footage.audio_file]
        files += [footage.work / name for name in (SCRIPT, "faces", "crops")]
        inputs = fingerprint(
            [footage.version, TRACKER, landmark_digest(self.landmark_model)],
            [(file, file and file_status(file)) for file in files],
            [settings.plain(), footage.crop.plain()],
            [model_version(name) for name in (settings.aligner, settings.transcriber)],
        )
        return Stamp(footage.work / ".studied", inputs, [])

    def study(self, source: Source) -> tuple[Source, str | None]:
        """Find its words and its faces. Also gives what is wrong with it, if anything."""
        cv2.setNumThreads(1)
        footage, settings = self.footage(source), self.settings
        try:
            cues = _cues(source.subtitles) if source.subtitles else None
            footage.store_audio()
            text = model_version(settings.transcriber) if cues is None else cues
            footage.keep(
                footage.work / SCRIPT,
                [text, settings.plain(), model_version(settings.aligner)],
                lambda path: _write(path, self._align(footage, cues)),
            )
            footage.store_faces(self.landmark_model)
            self._studied(source).record()
        except MediaError as error:
            return source, str(error)
        return source, None

    def _align(self, footage: Footage, cues: list[Cue] | None) -> Script:
        samples, device = footage.audio.ravel(), self.syncing.device
        store = footage.work / "heard" / footage.version
        listener = Listener(self.settings.aligner, device, samples, store)
        if cues is not None:
            return align(cut_sentences(cues), listener, self.settings)
        cues = transcribe(samples, listener, self.settings, device, store)
        script = align(cut_sentences(cues), listener, self.settings)
        # What only Whisper heard may be made up.
        return script.replace(sentences=[line.text for line in script.lines])

    def harvest(self, source: Source) -> Mined:
        """Decide on each of its lines, and write the files that its clips need."""
        footage, syncing = self.footage(source), self.syncing
        studied = [file_digest(footage.work / name) for name in (SCRIPT, "faces")]
        judged_by = syncing.version, syncing.learned_here, syncing.crop.plain()
        inputs = [studied, *judged_by, self.settings.max_seconds]
        footage.keep(footage.work / HARVEST, inputs, lambda p: _write(p, self._decide(source)))
        harvest = Harvest.read(footage.work / HARVEST)
        clips, audio = harvest.clips, footage.audio_file
        # Features are made again when their files change, so these are not written in vain.
        packed, places = pack_tracks(footage, clips)
        tracks = self.out / "tracks" / f"{source.name}.tracks"
        footage.keep(tracks, sha256(packed).hexdigest(), lambda path: path.write_bytes(packed))
        if any(clip.offset for clip in clips):
            audio = audio.with_suffix(".in_step.wav")
            shifts = [(clip.end, clip.offset) for clip in clips]
            footage.keep(audio, shifts, lambda path: write_audio_in_step(path, footage, shifts))
        entries = [f"{tracks}:{place}" for place in places]
        return Mined(source, harvest, entries, audio, footage.audio_file)

    def _decide(self, source: Source) -> Harvest:
        footage, script = self.footage(source), self.script(source)
        claims = weigh(footage, script.lines, self.syncing.judges(footage))
        verdicts = judge(script.lines, calibrated(script.lines, claims))
        clips, faceless, dropped = cut_clips(footage, verdicts, self.settings.max_seconds)
        *cuts, frames = footage.faces.shot_ends
        return Harvest(
            frames=frames,
            cuts=cuts,
            clips=clips,
            faceless=faceless,
            dropped=sorted(script.dropped + dropped),
            sentences=script.sentences,
        )


def _cues(path: Path) -> list[Cue]:
    try:
        return read_cues(path)
    except LrkitError as error:
        raise MediaError(str(error)) from None


def _write(path: Path, value: Script | Harvest) -> None:
    path.write_text(value.model_dump_json(), encoding="utf-8")
