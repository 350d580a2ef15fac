"""Pretrained speech recognisers: the aligner's CTC posteriors, and Whisper's text and language.

They are loaded through `transformers`, without running their own code.
"""

import io
import math
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lrkit.core.errors import LrkitError, some
from lrkit.core.files import read_json, write_bytes, write_json
from lrkit.core.fingerprint import digest_in, file_version, fingerprint
from lrkit.experiment.device import choose_device
from lrkit.media.audio import SAMPLE_RATE
from lrkit.text.tokens import BLANK

STEP_RATE = 50
STEP = SAMPLE_RATE // STEP_RATE
BLOCK, CONTEXT = 16 * STEP_RATE, STEP_RATE
UNIT = 0.1
"""Costs are kept as bytes, in this many nats."""
QUIET, QUIET_MARGIN = 10 ** (-30 / 20), 15
"""Sound this far below a block's loud steps is skipped, except for so many steps at its edges."""
WINDOW, WINDOW_MARGIN = 30 * STEP_RATE, STEP_RATE // 2
TOKENS_A_SECOND, SPARE_TOKENS = 13, 20
"""More than anybody says, so that a model that repeats itself is stopped."""
LOOP = re.compile(r"(?<!\S)((?:\S+ ){1,30}?)\1{3,}", re.IGNORECASE)
UNLIKELY, LIKELY = 0.05, 0.4
"""Speech is in another language if to Whisper the corpus's is so unlikely, and that so likely."""
CHUNK = 50
"""Steps of wav2vec 2.0 whose convolutions are done together, so that they stay in the cache."""
ATTENTIONS = "Wav2Vec2Attention", "HubertAttention", "WhisperAttention"
"""Others, such as WavLM's, read their projections' weights themselves."""


def require_extra() -> None:
    if not (find_spec("transformers") and find_spec("num2words")):
        raise LrkitError('mining needs transformers and num2words: pip install "lrkit[mine]"')


def model_version(name: str) -> str:
    """Changes with a folder's files. A repository is known by its name."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    return fingerprint([(file.name, digest_in(file_version(file) or "")) for file in files] or name)


@cache
def load_tokenizer(name: str) -> Any:
    with _loading(name) as transformers:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


@cache
def load_network(name: str, kind: str, device: str) -> tuple[Any, Any]:
    """A network of one of the `AutoModel` kinds, and what turns sound into its input."""
    with _loading(name) as transformers:
        features = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        network, report = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    # That vector is used only in training.
    if missing := [key for key in report["missing_keys"] if "masked_spec_embed" not in key]:
        raise LrkitError(f"{name}: not a trained recogniser, as it lacks {some(missing)}")
    if features.sampling_rate != SAMPLE_RATE:
        raise LrkitError(f"{name}: it is not made for sound at {SAMPLE_RATE} Hz")
    if network.to(choose_device(device)).device.type == "cpu":
        quantize(network)
    return network.eval(), features


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # they come from many libraries, and have no common base
        cause = str(error).strip().partition("\n")[0]
        source = "folder" if Path(name).is_dir() else "Hugging Face repository, and is no folder"
        raise LrkitError(f"{name}: it cannot be loaded as a {source}: {cause}") from None


class Posteriors:
    """Of a CTC recogniser on a long sound. Each block is computed once, and kept under `store`."""

    def __init__(self, name: str, device: str, samples: np.ndarray, store: Path):
        self._samples, self.steps = samples, len(samples) // STEP
        self._name, self.device = name, device
        self._store, self._tokenizer = store / model_version(name), load_tokenizer(name)
        self._block, self.tokens = lru_cache(24)(self._read_block), cache(self._tokens)
        space = getattr(self._tokenizer, "word_delimiter_token_id", None)
        self._spaces = [] if space is None else [space]
        self._silent = {*self._spaces, *self._tokenizer.all_special_ids}

    def _tokens(self, spelling: str) -> tuple[int, ...]:
        """The columns of `costs` that spell it, or none if the recogniser cannot."""
        for cased in spelling, spelling.upper():
            ids = self._tokenizer(cased, add_special_tokens=False)["input_ids"]
            if not set(ids) & set(self._tokenizer.all_special_ids):
                return tuple(number + 1 for number in ids)
        return ()

    def audio(self, start: int, end: int) -> np.ndarray:
        return self._samples[start * STEP : end * STEP] / np.float32(32768)

    def costs(self, start: int, end: int) -> np.ndarray:
        """(steps, columns): by how many nats each token falls short of the likeliest."""
        first = start // BLOCK
        blocks = [self._block(number) for number in range(first, math.ceil(end / BLOCK))]
        steps = slice(start - first * BLOCK, end - first * BLOCK)
        return np.concatenate(blocks)[steps] * np.float32(UNIT)

    def speech(self, start: int, end: int) -> np.ndarray:
        """The steps between these at which it hears a token."""
        start, end = max(start, 0), min(end, self.steps)
        if start >= end:
            return np.zeros(0, int)
        return start + np.flatnonzero(self.costs(start, end)[:, BLANK])

    def best_path(self, spaces: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The columns of all the tokens that it hears, and their steps."""
        blocks = (self._block(number) for number in range(math.ceil(self.steps / BLOCK)))
        best = [block[:, int(spaces) :].argmin(1) + spaces for block in blocks]
        path = np.concatenate([np.zeros(0, int), *best])
        steps = np.flatnonzero((path != BLANK) & (np.diff(path, prepend=BLANK) != 0))
        return path[steps], steps

    def words(self) -> list[tuple[float, str]]:
        """All that it hears, each word with the second at which it starts."""
        columns, steps = self.best_path(spaces=True)
        words, before = list[tuple[float, str]](), -STEP_RATE
        pieces = self._tokenizer.convert_ids_to_tokens((columns - 1).tolist())
        for column, step, piece in zip(columns, steps.tolist(), pieces, strict=True):
            if column - 1 in self._silent:
                before = -STEP_RATE if column - 1 in self._spaces else before
                continue
            if step - before >= STEP_RATE // 2 or piece.startswith("▁"):
                words.append((step / STEP_RATE, ""))
            words[-1], before = (words[-1][0], words[-1][1] + piece.lstrip("▁").lower()), step
        return words

    def _read_block(self, number: int) -> np.ndarray:
        if not (path := self._store / f"{number}.npz").exists():
            np.savez_compressed(packed := io.BytesIO(), costs=self._compute_block(number))
            write_bytes(path, packed.getvalue())
        with np.load(path) as stored:
            return stored["costs"]

    @torch.inference_mode()
    def _compute_block(self, number: int) -> np.ndarray:
        network, features = load_network(self._name, "AutoModelForCTC", self.device)
        lead, blank = CONTEXT if number else 0, network.config.pad_token_id
        start, end = number * BLOCK - lead, min((number + 1) * BLOCK + CONTEXT, self.steps)
        steps = self.audio(start, end).reshape(-1, STEP)
        costs = torch.full((len(steps), network.config.vocab_size), 255 * UNIT)
        costs[:, blank] = 0
        if len(audible := _audible(steps)):
            # Its convolutions need a little more than the last step.
            audio = np.pad(steps[audible].ravel(), (0, 5 * STEP))
            inputs = features(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            logits = network(**inputs.to(network.device)).logits[0].cpu()
            if abs(len(logits) - len(audio) / STEP) > 3:
                raise LrkitError(f"{self._name}: an aligner needs steps of 20 ms, as wav2vec 2.0's")
            costs[audible] = (logits.amax(1, keepdim=True) - logits)[: len(audible)]
        costs = costs[lead:][:BLOCK]
        # Where it puts the spaces does not matter.
        columns = torch.cat([costs[:, [blank, *self._spaces]].amin(1, keepdim=True), costs], 1)
        return (columns / UNIT).round().clamp(max=255).byte().numpy()


def _audible(steps: np.ndarray) -> np.ndarray:
    levels = steps.std(1)
    loud = levels > QUIET * np.percentile(levels, 95)
    near = np.convolve(loud, np.ones(2 * QUIET_MARGIN + 1))[QUIET_MARGIN:-QUIET_MARGIN]
    return np.flatnonzero(near)


class Window(NamedTuple):
    """Up to 30 seconds of speech."""

    start: float
    end: float
    language: str
    """Its name, if that is not the corpus's. There is then no text."""
    text: str


class Whisper(NamedTuple):
    name: str
    device: str
    language: str

    def transcribe(
        self, posteriors: Posteriors, windows: Iterable[tuple[int, int]], store: Path
    ) -> Iterator[Window]:
        """What it makes of each window is kept under `store`."""
        store /= f"{model_version(self.name)}_{self.language}"
        for start, end in windows:
            if not (path := store / f"{start}-{end}.json").exists():
                write_json(path, self.recognize(posteriors.audio(start, end)))
            language, text = read_json(path)
            yield Window(start / STEP_RATE, end / STEP_RATE, language, without_loops(text))

    @torch.inference_mode()
    def recognize(self, audio: np.ndarray, write: bool = True) -> tuple[str, str]:
        """The name of its language if that is another, or else its text if it is to `write`."""
        network, features = load_network(self.name, "AutoModelForSpeechSeq2Seq", self.device)
        if network.config.model_type != "whisper":
            raise LrkitError(f"{self.name}: not a Whisper model")
        known = getattr(network.generation_config, "lang_to_id", None) or {}
        if f"<|{self.language}|>" not in (known or ["<|en|>"]):
            raise LrkitError(f"{self.name}: it does not know the language '{self.language}'")
        inputs = features(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        encoded = network.get_encoder()(inputs.input_features.to(network.device))
        if other := known and self._other_language(network, encoded, known):
            return other, ""
        if not write:
            return "", ""
        tokens = network.generate(
            encoder_outputs=encoded,
            **({"language": self.language, "task": "transcribe"} if known else {}),
            max_new_tokens=SPARE_TOKENS + TOKENS_A_SECOND * len(audio) // SAMPLE_RATE,
        )
        return "", load_tokenizer(self.name).decode(tokens[0], skip_special_tokens=True)

    def _other_language(self, network: Any, encoded: Any, known: dict[str, int]) -> str:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        first = torch.tensor([[network.generation_config.decoder_start_token_id]])
        logits = network(encoder_outputs=encoded, decoder_input_ids=first.to(network.device)).logits
        chances = dict(zip(known, logits[0, 0, list(known.values())].softmax(0), strict=True))
        best = max(chances, key=chances.__getitem__)
        if chances[f"<|{self.language}|>"] >= UNLIKELY or chances[best] < LIKELY:
            return ""
        return LANGUAGES.get(code := best.strip("<|>"), code).title()


def speech_windows(posteriors: Posteriors) -> Iterator[tuple[int, int]]:
    """They end in a long pause, and leave out silence, in which Whisper makes words up."""
    start = 0
    while start < posteriors.steps:
        if not len(heard := posteriors.speech(start, start + WINDOW)):
            start += WINDOW
            continue
        start = max(start, int(heard[0]) - WINDOW_MARGIN)
        end = min(start + WINDOW, posteriors.steps)
        heard = np.append(posteriors.speech(start, end), end)
        pauses = np.diff(heard) * (heard[1:] > end - WINDOW // 3)
        last = len(pauses) - 1 if end == posteriors.steps else int(pauses.argmax())
        if end < posteriors.steps:
            end = int(heard[last] + heard[last + 1] + 1) // 2
        yield start, min(end, int(heard[last]) + WINDOW_MARGIN)
        start = end


def without_loops(text: str) -> str:
    """Words that come four times in a row are kept once, for the aligner to check.

    >>> without_loops("So, so, we go on and on and on and on and on and")
    'So, so, we go on and'
    """
    return LOOP.sub(r"\1", " ".join(text.split()) + " ").strip()


def quantize(network: nn.Module) -> None:
    """Give it 8-bit matrix products, which double its speed on a CPU. Only x86 has the kernels."""
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.enabled:
        return
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ == "Wav2Vec2FeatureEncoder" and _is_group_normed(child):
                setattr(parent, name, _FeatureEncoder(child))
            elif name in ("fc1", "fc2", "intermediate_dense", "output_dense", "proj_out") or (
                name.endswith("_proj") and type(parent).__name__ in ATTENTIONS
            ):
                setattr(parent, name, _Linear(*child.parameters()))


def _is_group_normed(encoder: nn.Module) -> bool:
    return isinstance(encoder.get_submodule("conv_layers.0.layer_norm"), nn.GroupNorm)


class _Linear(nn.Module):
    """Each output has a scale for its weights, and each step one for its inputs."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None):
        super().__init__()
        weight = weight.detach()
        # Seven bits, as CPUs without VNNI add pairs of products in 16.
        self.scales = weight.abs().amax(1).clamp(min=1e-9) / 63
        whole = (weight / self.scales[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(whole, None)
        self.zeros, self.sums = (
            torch.zeros(len(weight), dtype=torch.long),
            whole.sum(1) * self.scales,
        )
        self.offsets = torch.zeros(len(weight)) if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low).clamp_(min=1e-9) / 255
        levels = (rows - low).div_(step).add_(0.5).to(torch.uint8)
        outputs = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.scales, self.zeros, None,
            1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        outputs.mul_(step).addcmul_(low, self.sums).add_(self.offsets)
        return outputs.unflatten(0, inputs.shape[:-1])


class _FeatureEncoder(nn.Module):
    """wav2vec 2.0's convolutions, as matrix products over (time, channels)."""

    def __init__(self, original: Any):
        super().__init__()
        self.first, *rest = original.conv_layers
        self.shapes = [(layer.conv.kernel_size[0], layer.conv.stride[0]) for layer in rest]
        self.products = nn.ModuleList(
            _Linear(layer.conv.weight.transpose(1, 2).flatten(1), layer.conv.bias) for layer in rest
        )
        self.reach = self.stride = 1
        for size, stride in self.shapes:
            self.reach, self.stride = self.reach + (size - 1) * self.stride, self.stride * stride

    def forward(self, audio: Tensor) -> Tensor:
        """(1, samples) to (1, channels, steps)."""
        conv, norm, activation = self.first.conv, self.first.layer_norm, self.first.activation
        windows = audio[0].unfold(0, conv.kernel_size[0], conv.stride[0])
        windows, weight = windows - windows.mean(0), conv.weight[:, 0]
        # The norm is over all of time, and its variances follow from those of the input.
        variances = ((weight @ (windows.T @ windows / len(windows))) * weight).sum(1).clamp(min=0)
        weight = weight * (norm.weight / (variances + norm.eps).sqrt())[:, None]
        chunks = []
        for start in range(0, len(windows) - self.reach + 1, CHUNK * self.stride):
            own = windows[start : start + (CHUNK - 1) * self.stride + self.reach]
            hidden = activation(nn.functional.linear(own, weight, norm.bias))
            for (size, stride), product in zip(self.shapes, self.products, strict=True):
                width = hidden.shape[1]
                hidden = activation(
                    product(hidden.flatten().unfold(0, size * width, stride * width))
                )
            chunks.append(hidden)
        return torch.cat(chunks).T[None]
