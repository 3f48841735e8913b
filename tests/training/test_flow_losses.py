import jax
import numpy as np
import pytest
from scipy import ndimage

from rrpn_jax.model.pyramid import LevelOutput
from rrpn_jax.training.flow_losses import census_loss, consistency_loss
from tests.media import texture

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_census_follows_its_definition_and_ignores_brightness():
    frame, target = (np.float32(texture(40, 40, seed)[None] / 255) for seed in (0, 1))

    def signature(image):
        grey = np.pad(255 * image[0] @ [0.3, 0.5, 0.2], 3, "edge")
        windows = np.lib.stride_tricks.sliding_window_view(grey, (7, 7)).reshape(40, 40, 49)
        steps = np.delete(windows - windows[..., 24:25], 24, axis=-1)
        return steps / np.sqrt(0.81 + steps**2)

    gaps, loss = (signature(frame) - signature(target)) ** 2, jax.jit(census_loss)
    assert loss(frame, target) == pytest.approx(np.mean(gaps / (0.1 + gaps)), rel=0.02)
    moved = ndimage.shift(frame, (0, 0, 1, 0), mode="nearest")
    assert loss(0.8 * frame + 0.15, frame) < 0.02 * loss(moved, frame)


def test_consistency_is_the_error_between_a_motion_and_its_reverse():
    def level(dx, dy):
        motion = np.full((1, 4, 4, 2), [dx, dy], np.float32)
        return LevelOutput(-motion / 4, 3 * motion / 4, None, None)

    assert consistency_loss(level(3, 1), level(-3, -1)) == pytest.approx(0, abs=1e-6)
    assert consistency_loss(level(3, 1), level(0, 3)) == pytest.approx(5, abs=0.02)
