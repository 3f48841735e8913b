import jax
import numpy as np
import pytest
from scipy import signal

from rrpn_jax.ops.convolve import convolve

pytestmark = pytest.mark.usefixtures("quick_compilation")


def scipy_convolve(image, kernel, stride, dilation, margin):
    spread = np.zeros(((len(kernel) - 1) * dilation + 1,) * 2 + kernel.shape[2:])
    spread[::dilation, ::dilation] = kernel
    padded = np.pad(image, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    planes = [signal.correlate(padded, one[None], "valid") for one in np.moveaxis(spread, 3, 0)]
    return np.concatenate(planes, axis=-1)[:, ::stride, ::stride]


@pytest.mark.parametrize(
    ("size", "geometry"),
    [
        (3, (1, 1, 1)),
        (3, (2, 1, 1)),
        (3, (1, 4, 4)),
        (7, (2, 1, 3)),
        (7, (2, 1, 0)),
        (3, (1, 2, 0)),
    ],
)
def test_agrees_with_scipy_in_value_and_gradients(size, geometry):
    rng = np.random.default_rng(0)
    shapes = [(2, 9, 12, 3), (size, size, 3, 4)]
    image, kernel, image_step, kernel_step = (rng.normal(size=shape) for shape in 2 * shapes)
    value, pull_back = jax.vjp(jax.jit(lambda *a: convolve(*a, *geometry)), image, kernel)
    np.testing.assert_allclose(value, scipy_convolve(image, kernel, *geometry), atol=1e-4)
    # It is linear in each argument, so a step's effect is the convolution of that step.
    cotangent = np.float32(rng.normal(size=value.shape))
    steps = (image_step, (image_step, kernel)), (kernel_step, (image, kernel_step))
    for gradient, (step, inputs) in zip(pull_back(cotangent), steps, strict=True):
        expected = np.sum(scipy_convolve(*inputs, *geometry) * cotangent)
        assert np.sum(gradient * step) == pytest.approx(expected, abs=1e-2)
