import jax
import jax.numpy as jnp
import numpy as np
import pytest
from skimage import data
from skimage.metrics import peak_signal_noise_ratio as psnr

import rrpn_jax
from tests.media import pan, texture

pytestmark = pytest.mark.usefixtures("quick_compilation")

FIRST, MIDDLE, LAST = pan(3, (17, 23), speed=1)


def test_a_panned_photograph_is_right_at_every_time(fast):
    photograph = data.astronaut()

    def view(offset):
        return photograph[20:260, 60 + offset : 380 + offset]

    for offset in range(4, 40, 4):
        frame = fast.interpolate(view(0), view(40), offset / 40)
        assert psnr(view(offset)[8:-8, 48:-48], frame[8:-8, 48:-48]) > 35


def test_the_ends_return_the_inputs(fast):
    pair = [np.float32(np.stack([image] * 2) / 255) for image in (FIRST, LAST)]
    frames = fast.apply(fast.params, *pair, t=np.array([0.0, 1.0])).frame
    np.testing.assert_allclose(frames, [pair[0][0], pair[1][0]], atol=1e-7)
    np.testing.assert_array_equal(fast.interpolate(FIRST, LAST, 0), FIRST)
    np.testing.assert_array_equal(fast.interpolate(FIRST, LAST, 1), LAST)


def test_a_still_scene_stays_exactly_still(fast):
    noise = np.random.default_rng(0).integers(0, 256, FIRST.shape, np.uint8)
    np.testing.assert_array_equal(fast.interpolate(noise, noise, 0.3), noise)


@pytest.mark.parametrize(
    ("convert", "peak"),
    [
        (lambda image: image.astype(np.uint16) * 257, 65535),
        (lambda image: image / 255, 1),
        (lambda image: jnp.array([image, image], jnp.float32) / 255, 1),
    ],
)
def test_returns_the_kind_that_it_was_given(fast, convert, peak):
    first = convert(FIRST)
    frame = fast.interpolate(first, convert(LAST))
    assert (type(frame), frame.dtype, frame.shape) == (type(first), first.dtype, first.shape)
    assert np.abs(frame / peak * 255 - fast.interpolate(FIRST, LAST)).max() < 0.51


@pytest.mark.parametrize("dtype", [">u2", ">f4", np.longdouble])
def test_accepts_dtypes_that_jax_rejects(dtype):
    model = rrpn_jax.load("blend")
    first, last = np.zeros((4, 4, 3), dtype), np.full((4, 4, 3), 2 if dtype == ">u2" else 1, dtype)
    _, streamed, *_ = rrpn_jax.interpolate_frames([first, last], model=model)
    for frame in (model.interpolate(first, last), streamed):
        np.testing.assert_array_equal(frame, (last / 2).astype(dtype), strict=True)
    np.testing.assert_array_equal(model.forward_flow(first, last), 0)
    if dtype != ">u2":
        np.testing.assert_array_equal(model.apply({}, first[None], last[None]).frame, 0.5)
        np.testing.assert_array_equal(rrpn_jax.warp(last[None], first[None, ..., :2]), 1)


@pytest.mark.parametrize("t", ["0.5", None, np.zeros(3)])
def test_apply_refuses_bad_times(fast, t):
    with pytest.raises(rrpn_jax.InputError, match="t must be"):
        fast.apply(fast.params, FIRST[None] / 255, LAST[None] / 255, t)


@pytest.mark.parametrize("size", [(1, 1), (2, 40)])
def test_frames_too_small_to_match_are_blended(fast, size):
    first, last = texture(*size, seed=1), texture(*size, seed=2)
    frame = fast.interpolate(first, last, 0.25, levels=10)
    assert np.abs(frame - (0.75 * first + 0.25 * last)).max() < 0.51


@pytest.fixture(scope="module")
def compute_loss(fast):
    """The loss, and its gradients for the parameters and the first frame, in one compilation."""
    middle, last = (np.float32(frame[None] / 255) for frame in (MIDDLE, LAST))

    def compute_error(params, first):
        return jnp.mean((fast.apply(params, first, last, 0.3, levels=1).frame - middle) ** 2)

    return jax.jit(jax.value_and_grad(compute_error, argnums=(0, 1)))


def test_the_input_gradient_matches_finite_differences(fast, compute_loss):
    first, step = np.float32(FIRST[None] / 255), 1e-4
    _, (_, gradient) = compute_loss(fast.params, first)
    actual, expected = [], []
    for direction in np.float32(np.random.default_rng(0).normal(size=(8, *first.shape))):
        high, low = (compute_loss(fast.params, first + s * direction)[0] for s in (step, -step))
        actual.append(np.vdot(gradient, direction))
        expected.append((high - low) / (2 * step))
    assert np.median(np.abs(np.subtract(actual, expected))) < 0.03 * np.median(np.abs(expected))
    _, (_, static_gradient) = compute_loss(fast.params, np.float32(LAST[None] / 255))
    assert np.isfinite(static_gradient).all()


def test_a_gradient_step_through_apply_lowers_the_error(fast, compute_loss):
    first = np.float32(FIRST[None] / 255)
    before, (gradient, _) = compute_loss(fast.params, first)
    squared_norm = sum(np.sum(np.square(leaf)) for leaf in jax.tree.leaves(gradient))
    rate = 0.02 * before / squared_norm
    params = jax.tree.map(lambda value, slope: value - rate * slope, fast.params, gradient)
    after, _ = compute_loss(params, first)
    assert after / before == pytest.approx(0.98, abs=0.015)


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("differ", (FIRST, LAST[1:])),
        ("RGB", (FIRST[..., 0], LAST[..., 0])),
        ("arrays", (FIRST.tolist(), LAST.tolist())),
        ("uint8", (FIRST.astype(int), LAST.astype(int))),
        ("must lie in", (FIRST.astype(float), LAST.astype(float))),
        ("must lie in", (FIRST * np.nan, LAST / 255)),
        ("pixels", (FIRST[:0], LAST[:0])),
        ("pixels", (np.broadcast_to(np.uint8(0), (9000, 9000, 3)),) * 2),
        ("from 0 to 1", (FIRST, LAST, 1.5)),
        ("from 0 to 1", (FIRST, LAST, float("nan"))),
        ("not '0.5'", (FIRST, LAST, "0.5")),
        ("not None", (FIRST, LAST, None)),
        ("from 0 to 1", (FIRST, LAST, 0.5j)),
        ("levels", (FIRST, LAST, 0.5, 0)),
        ("levels", (FIRST, LAST, 0.5, 11)),
    ],
)
def test_refuses_bad_arguments(fast, cause, arguments):
    with pytest.raises(rrpn_jax.InputError, match=cause):
        fast.interpolate(*arguments)
