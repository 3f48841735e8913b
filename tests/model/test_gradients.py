import jax
import numpy as np
import pytest

import rrpn_jax
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Level
from rrpn_jax.model.pyramid import run_pyramid
from tests.media import pan

pytestmark = pytest.mark.usefixtures("quick_compilation")

FIRST, LAST = (np.float32(frame[None] / 255) for frame in pan(2, (32, 32), speed=1))


def test_only_training_stops_gradients_even_inside_a_nested_jit():
    stop = jax.jit(stop_training_gradient)

    class StoppingLevel(Level):
        def __call__(self, first, last, t, state):
            return state._replace(mask_logit=stop(first[..., :1]))

        def render(self, first, last, t, state):
            return first + stop(first) + state.mask_logit

    def sum_frame(first, training):
        return run_pyramid(StoppingLevel(), {}, first, LAST, 0.5, 1, training=training)[
            0
        ].frame.sum()

    for training, expected in ((False, [5, 2, 2]), (True, [1, 1, 1])):
        np.testing.assert_array_equal(jax.grad(sum_frame)(FIRST, training)[0, 0, 0], expected)


@pytest.mark.parametrize("preset", ["fast", "best", "paper"])
def test_apply_stops_no_gradient_of_its_inputs(preset):
    model = rrpn_jax.load(preset)
    jaxpr = jax.make_jaxpr(lambda first: model.apply(model.params, first, LAST, 0.5, 2))(FIRST)
    assert "stop_gradient" not in str(jaxpr)
