import dataclasses

import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from rrpn_jax.data.augment import relight_with_target_noise, reorient
from rrpn_jax.data.batches import DataSettings, HostBatch, make_examples
from rrpn_jax.data.sources import Sources
from rrpn_jax.data.synthetic.hard_layers import LETTERBOX_RADIUS, draw_hard_layers
from rrpn_jax.data.synthetic.hard_textures import TEXTURE_CYCLE
from rrpn_jax.data.synthetic.sampler import LayerSampler
from rrpn_jax.data.synthetic.textures import make_textures
from rrpn_jax.training.teacher import apply_teacher, load_teacher

pytestmark = pytest.mark.usefixtures("quick_compilation")

SIZE, ROW_COUNT = 64, 32
SETTINGS = DataSettings(
    prepared="", clips="", stills="", crop=SIZE, real_per_batch=4, scenes_per_batch=ROW_COUNT - 4,
    max_speed=16.0, augmentation="flips", pool_triplets=1, pool_textures=8, pool_steps=1, workers=0,
    scene_style="hard",
)  # fmt: skip
KEYS = jax.random.split(jax.random.key(0), ROW_COUNT)
PIXELS = np.indices((SIZE, SIZE))


def make_rows(rows, seed=0):
    textures = make_textures([], 8, SIZE, np.random.default_rng(0))
    triplets = np.full((len(rows), 3, SIZE, SIZE, 3), 128, np.uint8)
    host_batch = HostBatch(rows, triplets, np.full(len(rows), 0.5, np.float32))
    make_batch = jax.jit(make_examples, static_argnums=0)
    return jax.device_get(make_batch(SETTINGS, host_batch, textures, jax.random.key(seed)))


@pytest.fixture(scope="module")
def examples():
    return make_rows(np.arange(ROW_COUNT))


def warp_with_scipy(image, flow):
    """NaN where `flow` points outside `image`."""
    points = PIXELS + np.moveaxis(flow[..., ::-1], -1, 0)
    channels = np.moveaxis(image, -1, 0)
    return np.dstack([map_coordinates(c, points, order=1, cval=np.nan) for c in channels])


@pytest.mark.parametrize("is_reoriented", [False, True])
def test_warping_by_each_motion_reproduces_the_frames(examples, is_reoriented):
    if is_reoriented:
        examples = jax.device_get(jax.jit(jax.vmap(reorient))(KEYS, examples))
    errors, unwarped_errors, visible_fractions = [], [], []
    for row in np.flatnonzero(examples.motion_known):
        first, middle, last, t, motion, _, ends = (field[row] for field in examples)
        views = [(first, ends[0], 0), (middle, motion, t), (last, ends[1], 1)]
        for target_index, source_index in [(0, 2), (2, 0), (1, 0), (1, 2)]:
            target, target_motion, target_time = views[target_index]
            source, source_motion, source_time = views[source_index]
            flow = (source_time - target_time) * target_motion
            # A surface point has the same motion in every frame in which it is not occluded.
            mismatch = np.abs(warp_with_scipy(source_motion, flow) - target_motion).max(axis=-1)
            is_visible = mismatch < 1e-3
            visible_fractions.append(is_visible.mean())
            errors.append(np.abs(warp_with_scipy(source, flow) - target)[is_visible].mean())
            unwarped_errors.append(np.abs(source - target)[is_visible].mean())
    assert min(visible_fractions) > 0.3
    assert np.mean(visible_fractions) > 0.8
    assert max(errors) < 0.03
    assert np.mean(errors) < np.mean(unwarped_errors) / 5


def test_real_rows_have_zero_end_motions(examples):
    assert examples.end_motions.shape == (ROW_COUNT, 2, SIZE, SIZE, 2)
    np.testing.assert_array_equal(examples.motion_known, ~SETTINGS.real_rows)
    np.testing.assert_array_equal(examples.end_motions[SETTINGS.real_rows], 0)


def test_scene_depends_only_on_key_and_row(examples):
    reversed_examples = make_rows(np.arange(ROW_COUNT)[::-1])
    for actual, expected in zip(reversed_examples, examples, strict=True):
        np.testing.assert_array_equal(actual[::-1], expected)
    differences = make_rows(np.arange(ROW_COUNT), seed=1).middle != examples.middle
    np.testing.assert_array_equal(differences.any(axis=(1, 2, 3)), ~SETTINGS.real_rows)


def test_letterboxes_are_static_black_bars_and_subtitles_use_text_textures():
    def draw_layers(key):
        return draw_hard_layers(LayerSampler(key, 80, 7), 100, 256, 64.0)

    layers = jax.device_get(jax.jit(jax.vmap(draw_layers))(KEYS))
    is_letterbox = (layers.radii == [512, LETTERBOX_RADIUS]).all(axis=-1)
    assert is_letterbox.any()
    for field in (layers.velocity, layers.strain, layers.tint, layers.colour_offset):
        np.testing.assert_array_equal(field[is_letterbox], 0)
    is_subtitle = (layers.velocity == 0).all(axis=-1) & np.isclose(layers.holes, 0.35)
    assert is_subtitle.any()
    np.testing.assert_array_equal(layers.texture[is_subtitle] % TEXTURE_CYCLE, 0)


def test_colour_augmentation_adds_noise_to_the_target_and_keeps_the_motions(examples):
    grey = np.full_like(examples.middle, 0.5)
    constant = examples._replace(first=grey, middle=grey, last=grey)
    augmented = jax.device_get(jax.jit(jax.vmap(relight_with_target_noise))(KEYS, constant))
    assert 0.1 < (np.ptp(augmented.middle, axis=(1, 2, 3)) > 0).mean() < 0.6
    np.testing.assert_allclose(255 * augmented.middle, np.round(255 * augmented.middle), atol=1e-4)
    np.testing.assert_array_equal(augmented.motion, examples.motion)
    np.testing.assert_array_equal(augmented.end_motions, examples.end_motions)


def test_hard_pool_is_deterministic_and_redraws_three_textures_in_ten():
    def make_pool(scene_style):
        changes = {"real_per_batch": 0, "pool_textures": 20, "scene_style": scene_style}
        sources = Sources(dataclasses.replace(SETTINGS, **changes), seed=0)
        [pool] = sources.textures(range(1), np.asarray)
        return pool

    pool = make_pool("hard")
    np.testing.assert_array_equal(pool, make_pool("hard"))
    is_redrawn = (pool != make_pool("layers")).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(is_redrawn, np.arange(20) % TEXTURE_CYCLE < 3)
    assert np.ptp(pool[::TEXTURE_CYCLE, ..., 1], axis=(1, 2)).min() > 60


def test_teacher_keeps_end_motions_of_scenes_and_invalidates_those_of_real_rows(examples):
    labelled = jax.jit(apply_teacher)(load_teacher("blend", any_time=True), examples)
    end_motions, is_real = np.asarray(labelled.end_motions), SETTINGS.real_rows
    np.testing.assert_array_equal(end_motions[~is_real], examples.end_motions[~is_real])
    assert end_motions[is_real].min() > SIZE
