import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import rrpn_jax
from rrpn_jax.model.features import lucas_kanade
from tests.media import texture

pytestmark = pytest.mark.usefixtures("quick_compilation")
PLAIN = "horn_schunck:robust=false,median=False,alpha=0.05"


def photograph(height, width):
    """A texture with detail at several scales, as coarse levels need."""
    coarse = ndimage.zoom(texture(height // 4, width // 4, 1), (4, 4, 1), order=1)
    return np.uint8(coarse * 0.6 + texture(height, width) * 0.4)


@pytest.mark.parametrize("name", ["lucas_kanade", "horn_schunck"])
def test_recovers_a_translation_of_twenty_pixels(name):
    wide = photograph(140, 176)
    first, last = wide[12:, 16:], wide[:-12, :-16]
    flows = rrpn_jax.load(name).flow(first, last)
    assert np.linalg.norm(flows.forward - [16, 12], axis=-1).mean() < 0.1
    assert np.linalg.norm(flows.backward + np.array([16, 12]), axis=-1).mean() < 0.1
    leaving = np.ones((128, 160), bool)
    leaving[:-12, :-16] = False
    assert (flows.occluded_first == leaving).mean() > 0.99
    assert (flows.occluded_last == leaving[::-1, ::-1]).mean() > 0.99


def test_horn_schunck_solves_its_own_linear_system():
    wide = np.float32(texture(12, 15)[None] / 255)
    moments = lucas_kanade.compute_moments(wide[:, :, 1:], wide[:, :, :-1])
    level = rrpn_jax.load(f"{PLAIN},sweeps=600").level
    flow = level.solve(moments, np.zeros((1, 12, 14, 2), np.float32))

    def laplacian(size):
        steps = sparse.csr_array(np.diff(np.eye(size), axis=0))
        return steps.T @ steps

    xx, xy, yy, xt, yt, _ = np.float64(moments).reshape(6, -1)
    smooth, diagonal = 0.05**2 * sparse.kronsum(laplacian(14), laplacian(12)), sparse.diags_array
    system = [[diagonal(xx) + smooth, diagonal(xy)], [diagonal(xy), diagonal(yy) + smooth]]
    exact = spsolve(sparse.block_array(system, format="csr"), -np.concatenate([xt, yt]))
    np.testing.assert_allclose(np.moveaxis(flow[0], -1, 0).ravel(), exact, atol=1e-3)


def test_the_robust_penalty_resists_specks_and_the_median_is_scipys():
    wide = texture(32, 41)
    first, last = wide[:, 1:], wide[:, :-1].copy()
    last[np.random.default_rng(0).random((32, 40)) < 0.03] = 255
    plain, robust, median = (
        rrpn_jax.load(f"{PLAIN},warps=1,{option}").forward_flow(first, last, levels=1)
        for option in ("", "robust=true,alpha=0.02", "median=true")
    )
    assert np.abs(robust - [1, 0]).mean() < 0.7 * np.abs(plain - [1, 0]).mean()
    expected = ndimage.median_filter(plain, (3, 3, 1), mode="nearest")
    np.testing.assert_allclose(median, expected, atol=1e-5)


def test_interpolates_at_any_time():
    wide = texture(32, 44)
    frame = rrpn_jax.load("lucas_kanade").interpolate(wide[:, 4:], wide[:, :-4], 0.25, levels=2)
    assert np.abs(frame.astype(int) - wide[:, 3:-1]).mean() < 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("horn_schunck:beta=1", "no option beta"),
        ("horn_schunck:robust=maybe", "takes bool"),
        ("horn_schunck:alpha=nan", "alpha must"),
        ("lucas_kanade:warps=0", "warps must"),
    ],
)
def test_refuses_a_bad_option(source, cause):
    with pytest.raises(rrpn_jax.InputError, match=cause):
        rrpn_jax.load(source)
