"""Parts that compute something in their own way, against the plain way."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lrkit.models.attention import sinusoids
from lrkit.models.encoders.conformer import RelativeAttention
from lrkit.models.encoders.settings import RecurrentSettings
from lrkit.models.frontends.conv3d import ClipConv3d, WinogradConv2d
from lrkit.models.frontends.visual_attention import SeparateAttention
from lrkit.models.padding import length_mask


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_values_and_gradients(ours, plain, sources):
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(outputs.sin().sum(), sources) for outputs in (ours, plain))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("channels", "kernel", "stride"),
    [
        (1, (5, 7, 7), 2),
        (3, (3, 5, 5), 2),
        (16, (3, 5, 5), 1),
        (16, (3, 3, 3), 2),
        (4, (1, 3, 3), 1),
    ],
)
def test_clips_end_to_end_are_convolved_as_by_conv3d(channels, kernel, stride):
    layer, lengths = ClipConv3d(channels, 5, kernel, stride, True).double(), [13, 1, 6, 2]
    frames = torch.randn(sum(lengths), 7, 9, channels, dtype=torch.double, requires_grad=True)
    clips = [nn.Conv3d.forward(layer, clip.permute(3, 0, 1, 2)) for clip in frames.split(lengths)]
    ours, plain = layer(frames, torch.tensor(lengths)), torch.cat(clips, 1).transpose(0, 1)
    assert_same_values_and_gradients(ours, plain, [frames, *layer.parameters()])


@pytest.mark.parametrize("shape", [(20, 3, 3), (9, 4, 4), (3, 7, 10), (2, 14, 14), (12, 22, 22)])
def test_winograd_equals_conv2d(shape):
    layer = WinogradConv2d(64, 6, (3, 3), 1).double()
    maps = torch.randn(shape[0], 64, *shape[1:], dtype=torch.double, requires_grad=True)
    plain = F.conv2d(maps, layer.weight, padding=1)
    assert_same_values_and_gradients(layer(maps), plain, [maps, layer.weight])
    torch.testing.assert_close(layer.float()(maps.float()), plain.float(), atol=1e-4, rtol=0)


def test_a_reversed_lstm_ends_in_the_states_that_torch_gives():
    encoder = RecurrentSettings(cell="lstm", layers=2, direction="reverse").build(5, 6)
    frames, lengths = torch.randn(2, 9, 5), torch.tensor([9, 4])
    stream = encoder(frames, length_mask(lengths, 9))
    for row, length in enumerate(lengths):
        hidden = frames[row, :length].flip(0)
        for layer, lstm in enumerate(encoder.layers):
            hidden, states = lstm(hidden)
            torch.testing.assert_close(stream.final[row, layer], torch.cat(states))
        torch.testing.assert_close(stream.hidden[row, :length], hidden.flip(0))


def test_separate_attention_is_the_papers_sum():
    module, frames = SeparateAttention(6, 2 * 3 * 6, 4), torch.randn(5, 2, 3, 6)
    places = module.space_gate(frames.permute(0, 3, 1, 2)).sigmoid()
    gate = module.time_gate
    times = F.conv1d(frames.flatten(1).T, gate.weight.flatten(2), gate.bias, padding=1).sigmoid()
    terms = [
        places[:, n, :, :, None] * frames + times[n, :, None, None, None] * frames for n in range(4)
    ]
    expected = sum(F.normalize(term.flatten(1)) for term in terms)
    torch.testing.assert_close(module(frames, torch.tensor([5])).flatten(1), expected)


def test_relative_attention_scores_each_pair_by_content_and_distance():
    module, hidden = RelativeAttention(8, 2), torch.randn(5, 8)
    attention = module.attention
    query, key, value = (
        torch.cat([attention.query(hidden), attention.key_value(hidden)], 1)
        .view(5, 3, 2, 4)
        .unbind(1)
    )
    rows = []
    for i in range(5):
        distance = module.distance(sinusoids(i - torch.arange(5), 8)).view(5, 2, 4)
        scores = (query[i] + module.content_bias) * key + (
            query[i] + module.distance_bias
        ) * distance
        rows.append(
            ((scores.sum(-1) / math.sqrt(4)).softmax(0)[..., None] * value).sum(0).flatten()
        )
    mask = torch.ones(1, 5, dtype=torch.bool)
    torch.testing.assert_close(module(hidden[None], mask)[0], attention.merge(torch.stack(rows)))
