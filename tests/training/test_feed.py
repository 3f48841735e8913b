import cv2
import jax
import numpy as np
import pytest

from rrpn_jax import InputError
from rrpn_jax.data.example import Example
from rrpn_jax.data.sources import Sources
from rrpn_jax.training.config import load_config
from rrpn_jax.training.feed import iterate_batches
from rrpn_jax.training.teacher import apply_teacher
from rrpn_jax.training.trainer import Trainer
from tests.media import pan, texture

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def overrides(clips, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), texture(20, 70))
    return {
        "data.clips": str(clips), "data.stills": str(tmp_path), "data.pool_steps": "2",
        "data.real_per_batch": "5", "data.scenes_per_batch": "3", "mesh.devices": "1",
    }  # fmt: skip


def read(overrides, steps):
    config = load_config("smoke", overrides)
    trainer = Trainer(config)
    return jax.device_get(
        [*iterate_batches(config, Sources(trainer.data, config.seed), trainer.mesh, steps)]
    )


def test_batches_mix_both_sources_and_depend_on_the_seed_and_step_alone(overrides):
    reference = read(overrides, range(5))
    assert reference[0].examples.motion_known.sum() == 3
    jax.tree.map(np.testing.assert_array_equal, reference[3:], read(overrides, range(3, 5)))
    for other in (reference[1], *read(overrides | {"seed": "1"}, range(1))):
        assert np.any(other.examples.middle != reference[0].examples.middle, axis=(1, 2, 3)).all()
        assert len({*other.seeds, *reference[0].seeds}) == 16


def test_a_teacher_labels_the_real_examples_and_not_the_scenes(overrides):
    [(plain, *_)], [(labelled, *_)] = (
        read(overrides | {"teacher": name, "mesh.devices": "2"}, range(1)) for name in ("", "blend")
    )
    scenes, t = plain.motion_known, plain.t[:, None, None, None]
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a[scenes], b[scenes], atol=1e-5), plain, labelled
    )
    blended = (1 - t) * plain.first + t * plain.last
    np.testing.assert_allclose(labelled.middle[~scenes], blended[~scenes], atol=1e-5)
    assert labelled.motion_known.all()


def test_a_teachers_motion_runs_from_first_to_last(fast):
    first, middle, last = (np.float32(image[None] / 255) for image in pan(3, (64, 64), 3))
    unknown = Example(first, middle, last, np.float32([0.5]), 0 * first[..., :2], np.array([False]))
    motion = jax.jit(apply_teacher)(fast, unknown).motion
    np.testing.assert_allclose(np.median(motion, axis=(0, 1, 2)), [-6, 0], atol=0.2)


def test_a_teacher_must_support_the_trained_times(overrides):
    with pytest.raises(InputError, match=r"config\.teacher: paper knows only"):
        read(overrides | {"teacher": "paper"}, range(1))


def test_a_host_crops_only_its_own_subset_of_the_clips(overrides):
    sources = Sources(Trainer(load_config("smoke", overrides)).data, seed=0)
    reference, subset = (
        np.array([c for c, _ in sources.crops(range(3), r)]) for r in (range(5), [1, 3])
    )
    np.testing.assert_array_equal(subset, reference[:, [1, 3]])


def test_the_papers_augmentation_only_flips_and_reverses(prepared):
    overrides = {"data.prepared": str(prepared), "data.real_per_batch": "64"}
    overrides |= {"data.scenes_per_batch": "0", "data.augmentation": "flips", "mesh.devices": "1"}
    [batch] = read(overrides, range(1))
    [(crops, _)] = Sources(Trainer(load_config("smoke", overrides)).data, 0).crops(
        range(1), range(64)
    )
    changes = [tuple(np.flatnonzero(bits)) for bits in np.ndindex(2, 2, 2)]
    seen = [
        next(axes for axes in changes if np.allclose(np.flip(crop, axes) / 255, example))
        for crop, example in zip(crops, np.stack(batch.examples[:3], axis=1), strict=True)
    ]
    assert set(seen) == set(changes)
