import jax
import numpy as np

from rrpn_jax.flow.consistency import detect_occlusions
from rrpn_jax.flow.projection import splat_average


def make_moving_square(left, speed):
    """The motion of a still background, and of a square with its left side at `left`."""
    flow = np.zeros((1, 24, 40, 2), np.float32)
    flow[:, 8:16, left : left + 8, 0] = speed
    return flow


def test_occlusions_are_what_the_square_covers_and_what_leaves_the_frame():
    expected = np.zeros((1, 24, 40), bool)
    expected[:, 8:16, 18:22] = True
    np.testing.assert_array_equal(
        detect_occlusions(make_moving_square(10, 4), make_moving_square(14, -4)), expected
    )
    pan = np.broadcast_to(np.float32([3, 0]), (24, 40, 2))
    assert np.flatnonzero(detect_occlusions(pan, -pan)[0]).tolist() == [37, 38, 39]


def test_projection_moves_a_square_further_than_its_own_size():
    midway = make_moving_square(20, 20)
    weight = 1 + 999 * (midway[..., :1] > 0)
    projected = np.asarray(jax.jit(splat_average)(midway, -midway / 2, np.float32(weight)))
    np.testing.assert_allclose(projected[0, 8:16, 10:18, 0], 20, atol=0.05)
    assert np.isfinite(projected).all()
    assert np.median(np.abs(projected[0, :, 30:])) < 1
