import numpy as np
import pytest
import torch

from lrkit.features.augment import draw_moves, moved
from lrkit.features.camera import through_camera
from lrkit.features.settings import AugmentSettings

CHANCES = "blur", "pixel_noise", "compression"


def moving_blob(channels=1, height=17, width=23):
    time, y, x = np.ogrid[:30, :height, :width]
    blob = 60 + 120 * np.exp(-((x - 4 - time / 2) ** 2 + (y - 8) ** 2) / 12)
    return torch.from_numpy((blob[..., None] + 20 * np.arange(channels)).astype(np.uint8))


def changed(clip, seed=0, **settings):
    return through_camera(clip, AugmentSettings(**settings), np.random.default_rng(seed))


def test_by_default_nothing_changes_and_no_number_is_drawn():
    clip, rng = moving_blob(), np.random.default_rng(0)
    assert through_camera(clip, AugmentSettings(), rng) is clip
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["gamma", "exposure", "shading", "texture", "motion", *CHANCES])
def test_each_change_keeps_the_movement_and_depends_on_the_seed_alone(name, channels):
    clip, settings = moving_blob(channels), {name: 1 if name in CHANCES else 0.3}
    copies = torch.stack([changed(clip, seed, **settings) for seed in range(4)])
    assert copies.dtype == torch.uint8 and (copies != clip).any()
    assert torch.equal(copies[0], changed(clip, **settings))
    movements = [(frames - frames.float().mean(0)).flatten() for frames in (clip, *copies)]
    assert np.corrcoef(movements)[0].min() > 0.7
    assert torch.equal(clip, moving_blob(channels))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("frames", [1, 2, 50])
def test_a_lower_frame_rate_repeats_the_nearest_frames(seed, frames):
    numbers = torch.arange(frames, dtype=torch.uint8)
    shown = changed(numbers.view(-1, 1, 1, 1), seed, frame_rate=1).flatten().int()
    assert (shown - numbers).abs().max() <= 2 and (shown.diff() >= 0).all()
    assert len(shown.unique()) >= 0.38 * frames


def test_a_warp_bends_lines_and_a_stretch_does_not():
    ramp = torch.arange(40.0).expand(4, 1, 1, 40, -1)

    def bend(**settings):
        moves = draw_moves(ramp, AugmentSettings(mirror=0, **settings), np.random.default_rng(0))
        return moved(ramp, moves)[..., 10:30, 10:30].diff(2).abs().max()

    assert bend(stretch=0.3) < 1e-3 < bend(warp=0.04) < 0.2
