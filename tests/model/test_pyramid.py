import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rrpn_jax.model.compact.level import CompactLevel
from rrpn_jax.model.features import lucas_kanade
from rrpn_jax.model.level import Level, upsample
from rrpn_jax.model.pyramid import init_variables, run_pyramid
from rrpn_jax.ops.resample import downsample_2x
from tests.media import pan

pytestmark = pytest.mark.usefixtures("quick_compilation")

TINY = CompactLevel(widths=(8,))
FIRST, LAST = (np.float32(image[None] / 255) for image in pan(2, (35, 45)))


class OnePixelLevel(Level):
    def __call__(self, first, last, t, state):
        return state._replace(flow_to_last=state.flow_to_last + 1)


def run(level, params, *inputs, **options):
    return run_pyramid(level, {"params": params}, *inputs, **options)[0]


def random_params(level):
    """Unlike a fresh model's, these have no zero layer to hide a mistake behind."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: init_variables(level, jax.random.key(0))["params"])
    return jax.tree.map(lambda like: np.float32(rng.normal(0, 0.05, like.shape)), shapes)


def plain_loop(params, first, last, t):
    """Two levels of equations 1-4, written out."""
    variables, t = {"params": params}, jnp.reshape(t, (1, 1, 1, 1))
    fine = downsample_2x(first), downsample_2x(last)
    coarse = downsample_2x(fine[0]), downsample_2x(fine[1])
    state = TINY.apply(variables, *coarse, t, TINY.initial_state(coarse[0]))
    state = TINY.apply(variables, *fine, t, upsample(state, fine[0].shape[1:3]))
    return TINY.apply(variables, first, last, t, upsample(state, first.shape[1:3]), method="render")


def test_the_scan_equals_a_plain_loop_in_values_and_gradients():
    def value_and_gradients(frame_of):
        def loss(*inputs):
            frame = frame_of(*inputs)
            return jnp.sum((frame - LAST) ** 2), frame

        gradient = jax.jit(jax.grad(loss, argnums=(0, 1, 3), has_aux=True))
        return jax.tree.leaves(gradient(random_params(TINY), FIRST, LAST, 0.3))

    scanned = value_and_gradients(lambda *inputs: run(TINY, *inputs, levels=2).frame)
    for result, expected in zip(scanned, value_and_gradients(plain_loop), strict=True):
        assert np.abs(expected).max() > 0
        np.testing.assert_allclose(result, expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize("scan", [True, False])
def test_each_level_doubles_the_flow_and_adds_its_residual(scan):
    # Sides of 35, 18, 9 and 5 pixels: the last is too small to run.
    result = run(OnePixelLevel(), {}, FIRST, LAST, 0.25, levels=4, scan=scan)
    assert [level.frame.shape[1] for level in result.levels] == [5, 9, 18, 35]
    assert [np.unique(level.flow_to_last).item() for level in result.levels] == [0, 1, 3, 7]
    np.testing.assert_allclose(result.levels[-1].mask, 0.75)
    expected = 0.75 * FIRST[:, :-7, :-7] + 0.25 * LAST[:, 7:, 7:]
    np.testing.assert_allclose(result.frame[:, :-7, :-7], expected, atol=1e-6)


@pytest.mark.parametrize(("step", "flow"), [(0.5, 0.5), (2.0, 14)])
def test_a_conditional_level_counts_only_if_it_finds_a_pixel_of_motion(step, flow):
    class Stepping(Level):
        unconditional_levels = 1

        def __call__(self, first, last, t, state):
            return state._replace(flow_to_last=state.flow_to_last + step)

    result = run(Stepping(), {}, FIRST, LAST, 0.5, 3)
    assert np.unique(result.levels[-1].flow_to_last).item() == flow


def test_each_sample_may_have_its_own_depth():
    first, last = FIRST.repeat(3, 0), LAST.repeat(3, 0)
    result = run(OnePixelLevel(), {}, first, last, 0.5, 3, depths=np.array([2, 1, 3]))
    assert result.levels[-1].flow_to_last[:, 0, 0, 0].tolist() == [3, 1, 7]


@pytest.mark.parametrize(("size", "levels"), [((1, 1), 1), ((240, 426), 5), ((3840, 2160), 8)])
def test_the_default_depth_reaches_the_smallest_level_that_runs(size, levels):
    assert TINY.default_levels(size) == levels


def test_one_lucas_kanade_step_recovers_a_small_shift():
    first, last = (np.float32(image[None] / 255) for image in pan(2, (35, 45), speed=1))
    window = jax.jit(lucas_kanade.compute_moments)(first, last).mean(axis=(2, 3), keepdims=True)
    np.testing.assert_allclose(lucas_kanade.solve_motion(window, 1e-7).ravel(), [-1, 0], atol=0.1)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_gradient_lowers_for_accelerators(platform):
    gradient = jax.grad(lambda *inputs: run(TINY, *inputs, 0.5, 1).frame.sum(), (0, 1))
    traced = jax.jit(gradient).trace(random_params(TINY), FIRST, LAST)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.scatter" in text
    assert "LayoutConstraint" not in text


class ContextLevel(Level):
    def encode(self, frames):
        return frames.mean()

    def match(self, first_features, last_features):
        return last_features - first_features

    def step(self, level_index, first, last, t, state, context):
        return state._replace(mask_logit=state.mask_logit + context)


@pytest.mark.parametrize("scan", [True, False])
def test_every_step_receives_the_context_from_encode_and_match(scan):
    first, last = (np.full((1, 16, 16, 3), value, np.float32) for value in (0.25, 1))
    result = run(ContextLevel(), {}, first, last, 0.5, 2, scan=scan)
    # At t = 0.5 the mask is the sigmoid of the logit, and each of two steps adds 0.75.
    np.testing.assert_allclose(result.levels[-1].mask, jax.nn.sigmoid(1.5), rtol=1e-5)
