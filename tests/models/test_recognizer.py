import numpy as np
import pytest
import torch

from lrkit.experiment.config import RECIPES, load_config
from lrkit.features.augment import pad_clips
from lrkit.models.padding import length_mask
from lrkit.models.recognizer import Recognizer
from lrkit.tasks.teacher_forcing import shifted_pairs

SYSTEMS = sorted(path.stem for path in RECIPES.glob("*.yaml"))


@pytest.fixture(params=[(name, size) for name in SYSTEMS for size in ("paper", "small")], ids=str)
def system(request):
    torch.manual_seed(0)
    config = load_config(*request.param)
    shape = config.crop.height, config.crop.width, config.crop.channels
    clips = [torch.randint(256, (frames, *shape), dtype=torch.uint8) for frames in (9, 1, 14)]
    with torch.no_grad():
        yield Recognizer(config.model, config.crop, 7, word_tokens=True).eval(), clips


def test_an_utterance_is_the_same_alone_and_in_a_padded_batch(system):
    network, clips = system
    inputs, _ = shifted_pairs([[2, 3], [4], [5, 5, 6]])
    video, lengths = pad_clips(clips)
    encoded = network(video, lengths)
    logits = network.decoder(inputs, encoded, length_mask(lengths, 14))
    for row, clip in enumerate(clips):
        alone = network(*pad_clips([clip]))
        torch.testing.assert_close(encoded[row, : len(clip)], alone[0], atol=1e-4, rtol=0)
        expected = network.decoder(inputs[[row]], alone, torch.ones(1, len(clip), dtype=torch.bool))
        torch.testing.assert_close(logits[row], expected[0], atol=1e-4, rtol=0)


def test_steps_of_mixed_lengths_equal_the_teacher_forced_pass(system):
    network, clips = system
    encoded, tokens = network(*pad_clips(clips[:1])), [2, 6, 3, 3]
    mask = torch.ones(1, 9, dtype=torch.bool)
    expected = network.decoder(shifted_pairs([tokens])[0], encoded, mask)[0].log_softmax(-1)
    scorer = network.decoder.scorer(encoded[0])
    states = [scorer.start()]
    for _ in tokens:
        states = [states[0], *scorer.extend(states, tokens[: len(states)])]
    np.testing.assert_allclose([state.scores for state in states], expected, atol=1e-4)


def test_brightness_and_contrast_do_not_matter(system):
    network, clips = system
    video, lengths = pad_clips(clips[:1])
    torch.testing.assert_close(
        network(video * 0.6 + 20, lengths), network(video, lengths), atol=1e-3, rtol=0
    )
