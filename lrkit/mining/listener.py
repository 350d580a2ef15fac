"""What an independent CTC recogniser hears in a long sound."""

import io
import math
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch

from lrkit.core.errors import LrkitError
from lrkit.core.files import write_bytes
from lrkit.media.audio import SAMPLE_RATE
from lrkit.mining.pretrained import load_network, load_tokenizer, model_version
from lrkit.text.tokens import BLANK

STEP_RATE = 50
BLOCK_SECONDS, CONTEXT_SECONDS = 16, 1
BLOCK = BLOCK_SECONDS * STEP_RATE
UNIT = 0.1
"""Costs are kept as bytes, in this many nats."""


class Listener:
    """Hears each block when it is first needed, and keeps it under `store`."""

    def __init__(self, name: str, device: str, samples: np.ndarray, store: Path):
        self.steps = len(samples) * STEP_RATE // SAMPLE_RATE
        self._name, self._device, self._samples = name, device, samples
        self._store, self._tokenizer = store / model_version(name), load_tokenizer(name)
        self._block, self.tokens = lru_cache(24)(self._read_block), cache(self._tokens)

    def _tokens(self, spelling: str) -> tuple[int, ...]:
        """The columns of `costs` that spell it, or none if the recogniser cannot."""
        for cased in spelling, spelling.upper():
            ids = self._tokenizer(cased, add_special_tokens=False)["input_ids"]
            if not set(ids) & set(self._tokenizer.all_special_ids):
                return tuple(number + 1 for number in ids)
        return ()

    def costs(self, start: int, end: int) -> np.ndarray:
        """(steps, columns): by how many nats each token falls short of the likeliest."""
        first = start // BLOCK
        blocks = [self._block(number) for number in range(first, math.ceil(end / BLOCK))]
        return np.concatenate(blocks)[start - first * BLOCK : end - first * BLOCK] * np.float32(
            UNIT
        )

    def speech(self, start: int, end: int) -> np.ndarray:
        """The steps between these at which it hears a token."""
        start, end = max(start, 0), min(end, self.steps)
        if start >= end:
            return np.zeros(0, int)
        return start + np.flatnonzero(self.costs(start, end)[:, BLANK])

    def _read_block(self, number: int) -> np.ndarray:
        if not (path := self._store / f"{number}.npz").exists():
            np.savez_compressed(packed := io.BytesIO(), costs=self._hear(number))
            write_bytes(path, packed.getvalue())
        with np.load(path) as stored:
            return stored["costs"]

    @torch.inference_mode()
    def _hear(self, number: int) -> np.ndarray:
        network, features = load_network(self._name, "AutoModelForCTC", self._device)
        lead = CONTEXT_SECONDS if number else 0
        start, seconds = number * BLOCK_SECONDS - lead, lead + BLOCK_SECONDS + CONTEXT_SECONDS
        audio = self._samples[start * SAMPLE_RATE : (start + seconds) * SAMPLE_RATE]
        # Its convolutions need a little more than the last step.
        audio = np.pad(audio / np.float32(32768), (0, SAMPLE_RATE // 10))
        inputs = features(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        logits = network(**inputs.to(network.device)).logits[0].cpu()
        if abs(len(logits) - len(audio) * STEP_RATE / SAMPLE_RATE) > 3:
            raise LrkitError(f"{self._name}: an aligner needs steps of 20 ms, as wav2vec 2.0 has")
        costs = (logits.amax(1, keepdim=True) - logits)[lead * STEP_RATE :][:BLOCK]
        # Where it puts the spaces does not matter.
        space = getattr(self._tokenizer, "word_delimiter_token_id", None)
        silent = [token for token in (network.config.pad_token_id, space) if token is not None]
        columns = torch.cat([costs[:, silent].amin(1, keepdim=True), costs], 1)
        return (columns / UNIT).round().clamp(max=255).byte().numpy()
