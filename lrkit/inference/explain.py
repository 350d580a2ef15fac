"""What a recogniser looked at when it read a clip."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lrkit.features.senses import Clip
from lrkit.inference.network import TrainedRecognizer
from lrkit.models.probe import watch
from lrkit.models.stream import side_by_side
from lrkit.tasks.teacher_forcing import shifted_pairs
from lrkit.text.tokens import BLANK


@dataclass(frozen=True)
class Explanation:
    tokens: list[str]
    alignments: dict[str, np.ndarray]
    """(tokens, steps) by title: the decoder's attention to each stream, and CTC's posteriors."""
    saliency: np.ndarray | None
    """(time, height, width): how fast the logits of what was read change with each pixel."""
    time_weights: np.ndarray | None
    """(time, branches), of a front end with visual attention."""
    channel_weights: np.ndarray | None


def explain(model: TrainedRecognizer, clip: Clip, text: str) -> Explanation:
    """Of an ensemble's first member, without test-time augmentation."""
    member, tokens = model.members[0], model.tokenizer.encode(text)
    inputs, mask = model.inputs(clip)
    pictured = "video" in inputs and model.config.crop.mode != "imported"
    video = inputs["video"].requires_grad_() if pictured else None
    before, targets = (part.to(model.device) for part in shifted_pairs([tokens]))
    alignments, evidence = {}, []
    # cuDNN's recurrent layers have no gradient in evaluation mode.
    with watch() as seen, torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        streams = member.encode(member.perceive(inputs, mask), mask)
        if member.decoder:
            logits = member.decoder(before, streams)
            evidence.append(_evidence(logits[0], targets[0]))
            names = member.senses if len(streams) == len(member.senses) else ["both senses"]
            for number, name in enumerate(names):
                weights = _mean_attention(seen[f"attention {number}"], len(tokens) + 1)
                alignments[f"Attention to {name}"] = weights[:-1]
        if member.ctc_output:
            steps = member.ctc_output(side_by_side(streams).hidden[0]).log_softmax(-1)
            spoken = steps.argmax(-1) != BLANK
            evidence.append(_evidence(steps[spoken], steps[spoken].argmax(-1)))
            alignments["CTC posteriors"] = _array(steps[:, tokens].exp().T)
        gradient = None if video is None else torch.autograd.grad(evidence, video)[0]
    return Explanation(
        [model.tokenizer.tokens[token] for token in tokens],
        alignments,
        None if gradient is None else _array(gradient[0].abs().sum(1)),
        _array(seen["times"][0]) if "times" in seen else None,
        _array(seen["channels"][0][0]) if "channels" in seen else None,
    )


def _evidence(logits: Tensor, tokens: Tensor) -> Tensor:
    """Not log probabilities, whose gradient vanishes wherever the model is sure."""
    return (logits.gather(1, tokens[:, None]) - logits.mean(1, keepdim=True)).sum()


def _mean_attention(shown: list[Tensor], tokens: int) -> np.ndarray:
    """Over heads and layers, in the log domain. A decoder shows them by layer or by token."""
    logs = torch.cat(shown, 2).unflatten(2, (-1, tokens))[0]
    return _array(logs.mean((0, 1)).softmax(-1))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
