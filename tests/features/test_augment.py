import numpy as np
import pytest
import torch

from lrkit.features.augment import (
    Excerpt,
    draw_moves,
    drop_and_double,
    mask_time,
    moved,
    sample,
    sample_audio,
    swap_words,
)
from lrkit.features.batching import budget_batches
from lrkit.features.settings import AugmentSettings
from lrkit.features.spectra import BANDS, SPECTRUM_SIZE, log_mel, magnitudes, mfcc


def jitter(video, settings, rng):
    return moved(video, draw_moves(video, settings, rng))


@pytest.mark.parametrize("seed", range(5))
def test_batches_hold_everything_once_within_the_budget(seed):
    rng = np.random.default_rng(seed)
    lengths = [*rng.integers(1, 90, 2000).tolist(), 3000]
    batches = budget_batches(range(2001), lengths, 400, rng)
    assert sorted(index for batch in batches for index in batch) == list(range(2001))
    padded = [len(batch) * max(lengths[index] for index in batch) for batch in batches]
    assert sorted(padded)[-2] <= 400 and [2000] in batches
    assert sum(padded) < 1.1 * sum(lengths)


def test_an_excerpt_interpolates_and_is_never_too_short():
    assert sample(np.array([0, 10, 20], np.uint8), Excerpt(1.5, 0.5, 4).times).tolist() == [
        15,
        20,
        20,
        20,
    ]
    rng = np.random.default_rng(0)
    assert min(Excerpt.random(0, 10, 10, 0.5, rng).length for _ in range(50)) == 10


@pytest.mark.parametrize("mirror", [0, 1])
def test_jitter_does_only_what_is_asked(mirror):
    video = torch.rand(2, 3, 1, 8, 12)
    changed = jitter(video, AugmentSettings(mirror=mirror), np.random.default_rng(0))
    torch.testing.assert_close(changed, video.flip(-1) if mirror else video)


def test_a_roll_keeps_a_circle_round_in_a_wide_crop():
    y, x = torch.meshgrid(torch.arange(32) - 15.5, torch.arange(64) - 31.5, indexing="ij")
    blob = torch.exp(-(x**2 + y**2) / 40).expand(4, 1, 1, -1, -1)
    rolled = jitter(blob, AugmentSettings(rotate=45), np.random.default_rng(0))
    torch.testing.assert_close(rolled, blob, atol=0.02, rtol=0)


def test_a_tone_shows_in_its_own_frames_and_band():
    time = np.arange(6400) / 16000
    spectra = log_mel((9000 * np.sin(2 * np.pi * 1000 * time) * (time >= 0.2)).astype(np.int16))
    assert spectra.shape == (10, SPECTRUM_SIZE)
    # 1000 Hz is 1000 mel, and the 42 corners are 69.3 mel apart.
    assert spectra[7, :BANDS].argmax() in (13, 14) and spectra[3, 13] < 0 < spectra[6, 13]


@pytest.mark.parametrize("seed", range(5))
def test_swapping_uses_every_word_once_in_its_own_place(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 9, 8).tolist()
    sentences = swap_words(counts, 0.8, rng)
    used = sorted(word for sentence in sentences for word in sentence)
    assert used == [(row, word) for row, count in enumerate(counts) for word in range(count)]
    assert all(
        [word for _, word in sentence] == list(range(len(sentence))) for sentence in sentences
    )
    assert any(len({row for row, _ in sentence}) > 1 for sentence in sentences)


def test_audio_at_a_steady_speed_is_unbroken():
    audio = np.arange(40).reshape(10, 4)
    assert sample_audio(audio, Excerpt(2.5, 1, 3).times).flatten().tolist() == [*range(10, 22)]


def test_frames_are_dropped_and_doubled_at_their_rates():
    settings, rng = AugmentSettings(drop_frames=0.05, double_frames=0.1), np.random.default_rng(0)
    times = drop_and_double(np.arange(20_000), 2, settings, rng)
    shares = np.bincount(np.bincount(times)) / 20_000
    assert shares == pytest.approx([0.05, 0.85, 0.1], abs=0.01) and (np.diff(times) >= 0).all()
    half = AugmentSettings(drop_frames=0.5)
    assert min(len(drop_and_double(np.arange(9), 8, half, rng)) for _ in range(50)) >= 8


@pytest.mark.parametrize("frames", [12, 200])
def test_time_masks_hide_a_like_share_of_short_and_long_clips(frames):
    settings, rng = AugmentSettings(time_masks=1), np.random.default_rng(0)
    clip = torch.arange(frames)[:, None].float()
    masked = torch.stack([mask_time(clip.clone(), settings, rng) for _ in range(400)])
    assert (masked[masked != clip] == clip.mean()).all()
    assert (masked != clip).float().mean() == pytest.approx(0.2, abs=0.04)


def test_spectra_have_the_published_shapes_and_find_a_tone():
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(6400) / 16000)[None]
    assert magnitudes(tone).shape == (1, 40, 321) and magnitudes(tone)[0, 20].argmax() == 40
    noise = torch.randn(1, 6400, generator=torch.Generator().manual_seed(0))
    change = mfcc(10 * noise) - mfcc(noise)
    # Loudness is in the first of the 13 coefficients, and in no other.
    assert change.shape == (1, 40, 13) and change[..., 1:].abs().max() < 0.01
    assert change[..., 0].mean() == pytest.approx(BANDS * np.log(100), abs=0.01)
