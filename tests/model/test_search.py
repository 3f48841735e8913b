import flax.linen as nn
import jax
import numpy as np
import pytest
from ml_collections import ConfigDict
from scipy import ndimage

import rrpn_jax
from rrpn_jax.model.compact.level import CompactLevel
from rrpn_jax.model.compact.search import Search
from rrpn_jax.model.features.flow import compute_border_overshoot
from rrpn_jax.model.level import Level, State
from rrpn_jax.model.registry import register
from rrpn_jax.model.storage.weights import save_weights
from rrpn_jax.training.config import load_config
from rrpn_jax.training.trainer import Trainer
from tests.media import pan
from tests.tiny import random_variables

pytestmark = pytest.mark.usefixtures("quick_compilation")

SIZE = (48, 64)
INNER = np.s_[0, 12:-12, 12:-12]


@jax.jit
def untrained_search(first, last, motion, lent_bias=0):
    """The motion after a search that goes by costs alone."""
    search, t, blank = Search((4,), "float32"), np.full((1, 1, 1, 1), 0.5), 0 * first
    state = State(-motion / 2, motion / 2, blank[..., :1], blank)
    variables = search.init(jax.random.key(0), first, last, t, state)
    head = variables["params"]["unet"]["head"]
    head["bias"] = head["bias"].at[1].set(lent_bias)
    found = search.apply(variables, first, last, t, state)
    return found.flow_to_last - found.flow_to_first


@pytest.mark.parametrize(
    ("speed", "guess", "wrong"),
    [(0, 30, np.s_[:]), (20, 0, np.s_[22:26]), (8, 0, np.s_[:])],
    ids=["still", "a wrong stripe", "wrong everywhere"],
)
def test_it_replaces_a_wrong_motion(speed, guess, wrong):
    first, last = (np.float32(image[None] / 255) for image in pan(2, SIZE, speed))
    true = np.broadcast_to(np.float32([-speed, 0]), (1, *SIZE, 2))
    motion = true.copy()
    motion[:, wrong, :, 0] = guess
    before, after = (
        np.abs(one - true)[INNER].mean() for one in (motion, untrained_search(first, last, motion))
    )
    assert after < before / 2


def test_the_best_lender_wins_however_large_the_logits():
    first, last = (np.float32(image[None] / 255) for image in pan(2, SIZE, 20))
    motion = np.tile(np.float32([-20, 0]), (1, *SIZE, 1))
    motion[:, 22:26] = 0
    found = [untrained_search(first, last, motion, lent_bias) for lent_bias in (10, 100)]
    np.testing.assert_allclose(*found, atol=0.01)


def test_overshoots_are_where_scipy_reads_outside_the_image():
    flows = np.float32(np.random.default_rng(0).normal(0, 3, (1, 7, 9, 4)))
    rows, columns = np.indices((7, 9))
    for index, (dx, dy) in enumerate(np.moveaxis(flows[0], -1, 0).reshape(2, 2, 7, 9)):
        read = ndimage.map_coordinates(np.ones((7, 9)), [rows + dy, columns + dx], order=1)
        np.testing.assert_array_equal(compute_border_overshoot(flows)[0, ..., index] > 0, read == 0)


def test_weights_that_stop_pixels_can_start_a_run_that_does_not(tmp_path):
    level = CompactLevel(widths=(16,), search_widths=(4,), stops_pixels=True)
    given = random_variables(level, 0.05)
    save_weights(tmp_path / "old.safetensors", level, given)
    config = load_config("smoke", {"init": str(tmp_path / "old.safetensors"), "mesh.devices": "1"})
    with config.unlocked():
        config.model.update(search_widths=(4,), stops_pixels=False)
    head = Trainer(config).first_state().params["unet"]["head"]["kernel"]
    np.testing.assert_array_equal(head, given["params"]["unet"]["head"]["kernel"][:, :-4])


def test_weights_without_a_search_can_grow_one():
    trainer = Trainer(load_config("refined", {"init": "compact", "mesh.devices": "1"}))
    grown = trainer.first_state().params
    assert grown.keys() == {"unet", "search", "refiner"}

    def keeps_and_adds_zeros(old, new):
        np.testing.assert_array_equal(np.asarray(new)[tuple(map(slice, old.shape))], old)
        assert np.count_nonzero(new) == np.count_nonzero(old)

    jax.tree.map(keeps_and_adds_zeros, rrpn_jax.load("compact").params["unet"], grown["unet"])


def test_scalar_parameters_are_loaded_from_initial_weights(tmp_path):
    class ScalarLevel(Level):
        @nn.compact
        def __call__(self, first, last, t, state):
            gain = self.param("gain", nn.initializers.zeros, ())
            return state._replace(mask_logit=state.mask_logit + gain)

    register("scalar")(ScalarLevel)
    save_weights(tmp_path / "init.safetensors", ScalarLevel(), {"params": {"gain": np.float32(3)}})
    config = load_config("smoke", {"init": str(tmp_path / "init.safetensors"), "mesh.devices": "1"})
    config.model = ConfigDict({"name": "scalar"})
    assert Trainer(config).first_state().params["gain"] == 3
