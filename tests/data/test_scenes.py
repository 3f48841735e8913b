import jax
import numpy as np
import pytest

from rrpn_jax import warp
from rrpn_jax.data.augment import relight, reorient
from rrpn_jax.data.synthetic.scenes import generate_scene
from rrpn_jax.data.synthetic.textures import make_textures

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEYS = jax.random.split(jax.random.key(0), 32)


@pytest.fixture(scope="module")
def scenes():
    textures = make_textures([], 8, 48, np.random.default_rng(0))
    return jax.jit(jax.vmap(lambda key: generate_scene(key, jax.numpy.array(textures), 48, 8.0)))(
        KEYS
    )


def check_motion(scenes):
    """The motion carries both ends onto the middle frame; occlusion spares the median."""
    t = scenes.t[:, None, None, None]
    for frames, flow in (
        (scenes.first, -t * scenes.motion),
        (scenes.last, (1 - t) * scenes.motion),
    ):
        error = np.median(np.abs(warp(frames, flow) - scenes.middle), axis=(1, 2, 3))
        unwarped = np.median(np.abs(frames - scenes.middle), axis=(1, 2, 3))
        assert error.max() < 0.01
        assert error.mean() < unwarped.mean() / 4


def test_scenes_have_true_motion_at_many_times(scenes):
    check_motion(scenes)
    assert scenes.t.min() < 0.3 < 0.7 < scenes.t.max()


def test_reorienting_keeps_the_motion_true(scenes):
    turned = jax.jit(jax.vmap(reorient))(KEYS, scenes)
    check_motion(turned)
    assert np.any(turned.t != scenes.t)
    assert np.any(turned.middle != scenes.middle)


def test_relighting_treats_the_frames_alike(scenes):
    still = scenes._replace(first=scenes.middle, last=scenes.middle)
    lit = jax.jit(jax.vmap(relight))(KEYS, still)
    t = lit.t[:, None, None, None]
    assert np.abs((1 - t) * lit.first + t * lit.last - lit.middle).mean() < 0.005
    assert np.abs(lit.middle - still.middle).mean() > 0.02
    assert 0 <= lit.first.min() < lit.first.max() <= 1


def test_cartoon_textures_are_mostly_flat_and_have_sharp_edges():
    textures = make_textures([], 40, 64, np.random.default_rng(0), cartoon_share=0.5)
    steps = np.abs(np.diff(np.int32(textures), axis=1)).max(axis=-1)
    cartoons = (steps == 0).mean(axis=(1, 2)) > 0.15
    assert 10 < cartoons.sum() < 30
    assert steps[cartoons].max(axis=(1, 2)).min() > 40
