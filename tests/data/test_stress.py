import numpy as np
import pytest
from scipy import ndimage

from rrpn_jax.data.synthetic.stress import CHALLENGES, SIZE, generate_stress_scene
from rrpn_jax.data.synthetic.textures import make_textures

pytestmark = pytest.mark.usefixtures("quick_compilation")
TEXTURES = make_textures([], 32, SIZE, np.random.default_rng(0))


def mismatch(scene):
    """How far each scored pixel of the first frame is from its place in the last."""
    rows, columns = np.nonzero(~np.isnan(scene.flow[..., 0]))
    dx, dy = scene.flow[rows, columns].T
    moved = ndimage.map_coordinates(np.float32(scene.last[..., 1]), [rows + dy, columns + dx])
    return np.abs(moved - scene.first[rows, columns, 1])


@pytest.mark.parametrize("name", CHALLENGES)
def test_the_flow_is_true_and_severity_increases_difficulty(name):
    mild, *_, severe = (
        generate_stress_scene(name, s, 0, TEXTURES) for s in CHALLENGES[name].severities
    )
    assert np.median(mismatch(mild)) < 2
    measure = {
        "displacement": lambda scene: np.abs(scene.flow).mean(),
        "small_objects": lambda scene: np.nanmean(np.abs(scene.flow)),
        "occlusion": lambda scene: np.mean(mismatch(scene) > 10),
        "light": lambda scene: mismatch(scene).mean(),
        "noise": lambda scene: mismatch(scene).mean(),
        "blur": lambda scene: 1 / np.abs(np.diff(np.float32(scene.first), axis=0)).mean(),
    }[name]
    assert measure(severe) > 2 * measure(mild)


def test_a_seed_fixes_the_scene():
    same, again, other = (
        generate_stress_scene("noise", 5, seed, TEXTURES).last for seed in (1, 1, 2)
    )
    assert (same == again).all()
    assert (same != other).any()
