"""Subtitles by Whisper, for a video that has none."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from lrkit.core.errors import LrkitError
from lrkit.core.files import read_text, write_text
from lrkit.media.audio import SAMPLE_RATE
from lrkit.mining.listener import STEP_RATE, Listener
from lrkit.mining.pretrained import load_network, load_tokenizer, model_version
from lrkit.mining.settings import MiningSettings
from lrkit.mining.subtitle_files import spoken_lines
from lrkit.transcribe.writers import Cue

WINDOW, MARGIN = 30 * STEP_RATE, STEP_RATE // 2
TOKENS_A_SECOND, SPARE_TOKENS = 13, 20
"""More than anybody says, so that a model that repeats itself is stopped."""


def transcribe(
    samples: np.ndarray, listener: Listener, settings: MiningSettings, device: str, store: Path
) -> list[Cue]:
    """A cue for each window of speech. Its text is kept under `store`."""
    cues, store = [], store / f"{model_version(settings.transcriber)}_{settings.language}"
    for start, end in _windows(listener):
        if not (path := store / f"{start}-{end}.txt").exists():
            audio = samples[start * SAMPLE_RATE // STEP_RATE : end * SAMPLE_RATE // STEP_RATE]
            write_text(path, _write_down(audio, settings, device))
        if lines := spoken_lines([read_text(path)]):
            cues.append(Cue(start / STEP_RATE, end / STEP_RATE, lines))
    return cues


def _windows(listener: Listener) -> Iterator[tuple[int, int]]:
    """They end in a long pause, and leave out silence, in which Whisper makes words up."""
    start = 0
    while start < listener.steps:
        if not len(heard := listener.speech(start, start + WINDOW)):
            start += WINDOW
            continue
        start = max(start, int(heard[0]) - MARGIN)
        end = min(start + WINDOW, listener.steps)
        heard = np.append(listener.speech(start, end), end)
        pauses = np.diff(heard) * (heard[1:] > end - WINDOW // 3)
        last = len(pauses) - 1 if end == listener.steps else int(pauses.argmax())
        if end < listener.steps:
            end = int(heard[last] + heard[last + 1] + 1) // 2
        yield start, min(end, int(heard[last]) + MARGIN)
        start = end


@torch.inference_mode()
def _write_down(audio: np.ndarray, settings: MiningSettings, device: str) -> str:
    name, language = settings.transcriber, settings.language
    network, features = load_network(name, "AutoModelForSpeechSeq2Seq", device)
    if network.config.model_type != "whisper":
        raise LrkitError(f"{name}: not a Whisper model")
    known = getattr(network.generation_config, "lang_to_id", None) or {}
    if f"<|{language}|>" not in (known or ["<|en|>"]):
        raise LrkitError(f"{name}: it does not know the language '{language}'")
    inputs = features(audio / np.float32(32768), sampling_rate=SAMPLE_RATE, return_tensors="pt")
    tokens = network.generate(
        **inputs.to(network.device),
        **({"language": language, "task": "transcribe"} if known else {}),
        max_new_tokens=SPARE_TOKENS + TOKENS_A_SECOND * len(audio) // SAMPLE_RATE,
    )
    return load_tokenizer(name).decode(tokens[0], skip_special_tokens=True)
