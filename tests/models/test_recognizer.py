import json

import numpy as np
import pytest
import torch
from support import SYSTEMS, lrkit

from lrkit.experiment.config import load_config
from lrkit.features.augment import pad_clips
from lrkit.models.padding import length_mask
from lrkit.models.recognizer import Recognizer
from lrkit.models.stream import as_batch, side_by_side
from lrkit.tasks.transcripts import shifted_pairs

WITH_AUDIO = "lite", "wlas", "tm_ctc", "tm_seq2seq", "conformer"
VARIANTS = [
    *((name, size, ()) for name in SYSTEMS for size in ("paper", "small")),
    *((name, "small", (f"model.modality={m}",)) for name in WITH_AUDIO for m in ("audio", "av")),
    ("conformer", "small", ("model.encoder.legacy_attention=true",)),
    ("lipmva", "small", ("model.frontend.attention={parallel: true, joint_kernel: 3}",)),
    ("lipmva", "small", ("model.frontend.attention.order=[separate, channel]",)),
]


def build(name, size, changes):
    """A system without a decoder gets one, as any may."""
    torch.manual_seed(0)
    config = load_config(name, size, changes)
    if not config.model.decoder:
        config = load_config(name, size, [*changes, "model.decoder={kind: recurrent, width: 32}"])
    network = Recognizer(config.model, config.crop, 7, word_tokens=True)
    for module in network.modules():  # as after training, when zeros do not stay zeros
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.running_mean.normal_(0, 0.2)
    shapes = {
        "video": (config.crop.height, config.crop.width, config.crop.channels),
        "audio": [640],
    }
    clips = [
        {s: 255 * torch.rand(frames, *shapes[s]) for s in network.modalities}
        for frames in (7, 1, 10)
    ]
    return network.eval(), clips


@pytest.fixture(params=VARIANTS, ids=str, scope="module")
def system(request):
    return build(*request.param)


def encode(network, clips):
    inputs = {
        modality: pad_clips([clip[modality] for clip in clips])[0]
        for modality in network.modalities
    }
    return network(inputs, torch.tensor([len(clip[network.modalities[0]]) for clip in clips]))


@torch.no_grad()
def test_an_utterance_is_the_same_alone_and_in_a_padded_batch(system):
    network, clips = system
    inputs, _ = shifted_pairs([[2, 3], [4], [5, 5, 6]])
    streams = encode(network, clips)
    together, logits = side_by_side(streams), network.decoder(inputs, streams)
    for row, clip in enumerate(clips):
        alone = encode(network, [clip])
        real = together.hidden[row, together.mask[row]]
        torch.testing.assert_close(real, side_by_side(alone).hidden[0], atol=1e-4, rtol=0)
        expected = network.decoder(inputs[[row]], alone)
        torch.testing.assert_close(logits[row], expected[0], atol=1e-4, rtol=0)


@torch.no_grad()
def test_steps_for_several_utterances_equal_the_teacher_forced_pass(system):
    network, clips = system
    alone = [encode(network, [clip]) for clip in clips]
    scorer = network.decoder.scorer([as_batch(streams) for streams in zip(*alone, strict=True)])
    state, hypotheses = scorer.start(3), [(0, []), (1, []), (2, [])]
    for rows, tokens in (
        ([0, 0, 1, 2], [2, 6, 3, 3]),
        ([1, 3, 3, 3], [3, 2, 4, 5]),
        ([3, 2], [2, 2]),
    ):
        state = scorer.extend(state, np.array(rows), np.array(tokens))
        grown = zip(rows, tokens, strict=True)
        hypotheses = [(hypotheses[row][0], [*hypotheses[row][1], token]) for row, token in grown]
        for scores, (owner, said) in zip(state.bounds, hypotheses, strict=True):
            logits = network.decoder(shifted_pairs([said])[0], alone[owner])[0, -1]
            np.testing.assert_allclose(scores, logits.log_softmax(-1), atol=1e-4)


@pytest.mark.parametrize("name", ["wlas", "lipmva", "tm_ctc", "conformer"])
def test_padding_stays_out_of_batch_statistics(name):
    network, clips = build(name, "small", ["model.modality=av"])
    inputs = {
        modality: pad_clips([clip[modality] for clip in clips])[0]
        for modality in network.modalities
    }
    lengths, outputs = torch.tensor([7, 1, 10]), []
    for module in network.modules():
        module.train(isinstance(module, torch.nn.modules.batchnorm._BatchNorm))
    for extra in 0, 5:
        longer = {s: torch.cat([x, torch.rand_like(x[:, :extra])], 1) for s, x in inputs.items()}
        outputs.append(
            side_by_side(network(longer, lengths)).hidden[length_mask(lengths, 10 + extra)]
        )
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("name", ["wlas", "tm_seq2seq"])
def test_scheduled_sampling_feeds_the_decoder_its_own_guesses(name):
    network, clips = build(name, "small", ())
    network.decoder.output.bias[5] = 100
    streams = encode(network, clips[:1])
    given, guessed, other = (shifted_pairs([[token] * 4])[0] for token in (2, 5, 3))
    torch.testing.assert_close(
        network.decoder(given, streams, 1), network.decoder(guessed, streams)
    )
    assert not torch.allclose(network.decoder(given, streams), network.decoder(other, streams))


@torch.no_grad()
def test_brightness_and_contrast_do_not_matter_to_lite():
    network, clips = build("lite", "small", ())
    dim = [{"video": clips[0]["video"] * 0.6 + 20}]
    outputs = (encode(network, version)[0].hidden for version in (clips[:1], dim))
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("name", "count"), [("lipnet", 4_574_460), ("conformer", 250_383_410)])
def test_has_the_published_number_of_parameters(name, count):
    assert json.loads(lrkit("info", name, "--json").out)["parameters"] == count


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [("lite", "model.width=161", "not a multiple"), ("lipnet", "crop.height=8", "too small")],
)
def test_sizes_that_do_not_fit_are_refused(name, change, cause):
    assert cause in lrkit("info", name, "--set", change, status=2).err
