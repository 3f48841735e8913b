import jax
import numpy as np
import pytest
from scipy import ndimage

from rrpn_jax.ops import resample

pytestmark = pytest.mark.usefixtures("quick_compilation")

SIZES = [(8, 12), (7, 9), (1, 2)]


def image(size):
    return np.random.default_rng(size).random((2, *size, 3), np.float32)


@pytest.mark.parametrize("size", SIZES)
def test_halve_and_smooth_agree_with_scipy(size):
    def filtered(taps, origin):
        kernel = np.outer(taps, taps)[None, ..., None] / sum(taps) ** 2
        return ndimage.correlate(image(size), kernel, mode="nearest", origin=(0, origin, origin, 0))

    halved = jax.jit(resample.downsample_2x)(image(size))
    np.testing.assert_allclose(halved, filtered([1, 3, 3, 1], -1)[:, ::2, ::2], atol=1e-6)
    np.testing.assert_allclose(
        jax.jit(resample.blur_3x3)(image(size)), filtered([1, 2, 1], 0), atol=1e-6
    )


@pytest.mark.parametrize("size", SIZES)
def test_double_agrees_with_a_bilinear_resize_in_value_and_gradient(size):
    small = image(((size[0] + 1) // 2, (size[1] + 1) // 2))

    def resize(small):
        shape = (2, 2 * small.shape[1], 2 * small.shape[2], 3)
        return jax.image.resize(small, shape, "bilinear")[:, : size[0], : size[1]]

    value, pull_back = jax.vjp(jax.jit(lambda small: resample.upsample_2x(small, size)), small)
    expected, expected_pull_back = jax.vjp(resize, small)
    np.testing.assert_allclose(value, expected, atol=1e-6)
    np.testing.assert_allclose(pull_back(image(size)), expected_pull_back(image(size)), atol=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_cells_round_trip(size):
    np.testing.assert_array_equal(
        resample.depth_to_space(resample.space_to_depth(image(size)), size), image(size)
    )


@pytest.mark.parametrize("size", SIZES)
def test_padding_and_smoothing_have_the_gradients_of_their_plain_forms(size):
    def padded(image, margin):
        return jax.numpy.pad(image, ((0, 0), (margin,) * 2, (margin,) * 2, (0, 0)), mode="edge")

    def blurred(image):
        rows = padded(image, 1)
        rows = rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]
        return (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16

    def value_and_gradient(function):
        value, pull_back = jax.vjp(function, image(size))
        return value, *pull_back(value**2)

    pairs = (
        (lambda x: resample.pad_edges(x, 3), lambda x: padded(x, 3)),
        (resample.blur_3x3, blurred),
    )
    for pair in pairs:
        ours, plain = (jax.jit(value_and_gradient, static_argnums=0)(f) for f in pair)
        for result, expected in zip(ours, plain, strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-5)


def test_shifted_agrees_with_scipy():
    offsets = [(3, -1), (0, 2)]
    for (dx, dy), result in zip(offsets, resample.shift_image(image((7, 9)), offsets), strict=True):
        expected = ndimage.shift(image((7, 9)), (0, -dy, -dx, 0), order=0, mode="nearest")
        np.testing.assert_array_equal(result, expected)
