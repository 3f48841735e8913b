import jax
import numpy as np
import pytest
from scipy import ndimage, special
from skimage import data, registration

from rrpn_jax import InputError
from rrpn_jax.model.level import State
from rrpn_jax.model.matching.layer import upsample_motion
from rrpn_jax.model.matching.level import MatchingLevel
from rrpn_jax.model.matching.matcher import DISPLACEMENT_PENALTY, find_matches
from rrpn_jax.model.matching.phase_correlation import compute_spectrum, find_translations
from rrpn_jax.model.matching.projection import splat_max
from rrpn_jax.model.matching.render import render_frame
from rrpn_jax.model.matching.search import select_mode

pytestmark = pytest.mark.usefixtures("quick_compilation")
HALF = np.full((1, 1, 1, 1), 0.5, np.float32)


def compute_dense_matches(queries, keys, scale):
    """The 3x3 soft argmax and its probability, from the complete correlation matrix."""
    size = queries.shape[:2]
    grid = np.indices(size)[::-1].reshape(2, -1).T
    displacement = grid[None] - grid[:, None]
    logits = scale * queries.reshape(len(grid), -1) @ keys.reshape(len(grid), -1).T
    softmax = special.softmax(logits - DISPLACEMENT_PENALTY * np.abs(displacement).sum(-1), axis=1)
    window = softmax * (np.abs(grid[None] - grid[softmax.argmax(1), None]).max(-1) <= 1)
    motion = (window[..., None] * displacement).sum(1) / window.sum(1, keepdims=True)
    return motion.reshape(*size, 2), window.sum(1).reshape(size)


def test_blockwise_matches_equal_those_of_the_dense_softmax():
    descriptors = np.random.default_rng(0).normal(size=(2, 2, 5, 7, 48)).astype(np.float32)
    first, last = descriptors / np.linalg.norm(descriptors, axis=-1, keepdims=True)
    matches = jax.jit(find_matches)(first, last, 15.0)
    for sample in range(2):
        forward, probability = compute_dense_matches(first[sample], last[sample], 15)
        backward, _ = compute_dense_matches(last[sample], first[sample], 15)
        np.testing.assert_allclose(matches.motion[:, sample], [forward, -backward], atol=1e-4)
        x, y = np.moveaxis(np.round(forward).astype(int), -1, 0) + np.indices((5, 7))[::-1]
        expected = probability / (1 + np.abs(forward + backward[y, x]).sum(-1) ** 2)
        np.testing.assert_allclose(matches.confidence[0, sample, ..., 0], expected, atol=1e-4)


def test_the_highest_peak_agrees_with_scikit_image():
    image = data.astronaut() / np.float32(255)
    first, last = (ndimage.shift(image, s)[100:196, 200:328] for s in (0, (-7.3, 12.6, 0)))
    expected = registration.phase_cross_correlation(last[..., 1], first[..., 1], upsample_factor=20)
    translations = jax.jit(
        lambda *pair: find_translations(*map(compute_spectrum, pair), (96, 128))
    )(first[None], last[None])
    np.testing.assert_allclose(translations.motion[0, 0], expected[0][::-1], atol=0.25)
    assert translations.score[0, 0] > 3 * translations.score[0, 1]


def test_splat_keeps_the_highest_score_and_marks_holes():
    values, score = np.float32([[10, 20, 30, 40], [0.2, 0.9, 0.5, 0.7]]).reshape(2, 1, 1, 4, 1)
    shift = np.float32([[2, 0], [1, 0], [-2, 0], [5, 0]]).reshape(1, 1, 4, 2)
    splatted, max_score = jax.jit(splat_max)(values, score, shift)
    np.testing.assert_allclose(max_score.ravel(), [0.5, 0, 0.9, 0], atol=1e-5)
    np.testing.assert_array_equal(splatted.ravel()[::2], [30, 20])


def test_selection_favours_the_heavier_of_two_distant_motions():
    candidates = np.float32([[0, 0], [40, 0]]).reshape(2, 1, 1, 1, 2)
    selected = select_mode(candidates, np.float32([1, 4]).reshape(2, 1, 1, 1, 1))
    assert selected[0, 0, 0, 0] == pytest.approx(40 * 4**3 / (1 + 4**3), abs=0.02)


def test_upsampling_interpolates_a_ramp_and_preserves_a_thin_object():
    motion = np.zeros((1, 1, 6, 2), np.float32)
    motion[..., 0] = 0.01 * np.arange(6)
    state = State(motion, motion, motion[..., :1], motion)
    upsample = jax.jit(lambda motion: upsample_motion(motion, state, HALF, (2, 12)).flow_to_last)
    expected = ndimage.zoom(motion[0, 0, :, 0], 2, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(upsample(motion)[0, 0, :, 0], expected, atol=1e-6)
    motion[0, 0, 3] = 30, 0
    np.testing.assert_allclose(upsample(motion)[0, 0, 5:9, 0], [0, 30, 30, 0], atol=0.1)


def test_the_static_mask_restores_a_line_that_the_flow_does_not_resolve():
    ramp = np.linspace(0, 0.9, 40, dtype=np.float32)[None, None, :, None].repeat(3, -1)
    first, expected, last = (ramp[:, :, left : left + 32].copy() for left in (8, 4, 0))
    for frame in (first, expected, last):
        frame[:, :, 16] = 1
    flow, hidden = (np.tile(np.float32(v), (1, 1, 32, 1)) for v in ([4, 0], [0, 1, 1]))
    frame = jax.jit(render_frame)(first, last, HALF, State(-flow, flow, 0 * flow[..., :1], hidden))
    np.testing.assert_allclose(frame[:, :, 4:-4], expected[:, :, 4:-4], atol=0.01)


def test_the_finest_level_follows_the_frame_size():
    level = MatchingLevel(max_level_pixels=60_000, max_halvings=3)
    sizes = (16, 16), (360, 640), (480, 854), (1280, 720), (1080, 1920), (4320, 7680)
    assert [level.get_finest_halvings(size) for size in sizes] == [1, 1, 2, 2, 3, 3]
    with pytest.raises(InputError, match="max_halvings"):
        MatchingLevel(max_halvings=0)
