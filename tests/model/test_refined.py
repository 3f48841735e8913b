import jax
import numpy as np
import pytest
from skimage.data import astronaut
from skimage.metrics import peak_signal_noise_ratio as psnr

import rrpn_jax
from rrpn_jax.model.compact.refined import RefinedLevel
from rrpn_jax.training.config import load_config
from rrpn_jax.training.trainer import Trainer
from tests.media import pan
from tests.tiny import random_variables

pytestmark = pytest.mark.usefixtures("quick_compilation")

TINY = RefinedLevel(widths=(8,), search_widths=(8,), refiner_widths=(8, 8), straight=True)
MODEL = rrpn_jax.Interpolator(TINY, random_variables(TINY, 0.05)["params"])
FIRST, LAST = (np.float32(image / 255) for image in pan(2, (33, 39), speed=1))


def test_any_weights_change_a_moving_scene_but_not_the_ends_or_a_still_one():
    pair = np.stack([FIRST] * 4), np.stack([LAST, LAST, FIRST, LAST])
    frames_of = jax.jit(lambda model: model.apply(model.params, *pair, np.array([0, 1, 0.3, 0.3])))
    refined, plain = (frames_of(model).frame for model in (MODEL, MODEL.unrefined()))
    np.testing.assert_allclose(refined[:3], [FIRST, LAST, FIRST], atol=1e-6)
    assert np.abs(refined[3] - plain[3]).max() > 1e-3


def test_any_straight_weights_keep_both_flows_on_one_line():
    bent = rrpn_jax.Interpolator(TINY.clone(straight=False), MODEL.params)
    finest = jax.jit(lambda m: m.apply(m.params, FIRST[None], LAST[None], 0.3, 2).levels[-1])
    straight, free = (
        np.abs(0.7 * level.flow_to_first + 0.3 * level.flow_to_last).max()
        for level in map(finest, (MODEL, bent))
    )
    assert straight < 1e-5 < 1e-3 < free


def test_training_a_refiner_on_compact_starts_at_its_frames():
    compact = rrpn_jax.load("compact")
    overrides = {"init": "compact", "model.search_widths": "()", "mesh.devices": "1"}
    trainer = Trainer(load_config("refined", overrides))
    model = trainer.model(trainer.first_state())
    assert model.level.is_refined()
    np.testing.assert_allclose(
        model.interpolate(FIRST, LAST), compact.interpolate(FIRST, LAST), atol=1e-6
    )


def test_refined_beats_compact_on_footage_that_neither_has_seen(footage):
    first, middle, last = (frame[::2, ::2] for frame in footage)
    ours, theirs = (rrpn_jax.load(name).interpolate(first, last) for name in ("refined", "compact"))
    assert psnr(middle, ours) > psnr(middle, theirs)


def test_best_keeps_a_highlight_on_black_on_its_path():
    first, true, last = (astronaut()[:, left : left + 472] for left in (0, 15, 40))
    frame = rrpn_jax.load("best").interpolate(first, last, 3 / 8)
    assert psnr(true[48:-48, 48:-48], frame[48:-48, 48:-48]) > 45


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_lowers_for_accelerators(platform):
    frame = jax.jit(lambda params: MODEL.apply(params, FIRST[None], LAST[None]).frame)
    lowered = frame.trace(MODEL.params).lower(lowering_platforms=(platform,))
    assert "stablehlo.convolution" in lowered.as_text()
