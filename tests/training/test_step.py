"""Every way to run the step against the plain one, on a level with batch normalisation."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from rrpn_jax.data.example import Example
from rrpn_jax.model.interpolator import Interpolator, get_peak_bytes
from rrpn_jax.training.config import load_config
from rrpn_jax.training.distributed import sharding
from rrpn_jax.training.distributed.collectives import find_collectives
from rrpn_jax.training.optimiser import make_optimiser
from rrpn_jax.training.step import Batch, TrainState, compute_gradients, train_step
from rrpn_jax.training.trainer import Trainer
from tests.media import pan
from tests.tiny import CONFIG, PAPER_OVERRIDES, flags, random_variables, shapes_of

pytestmark = [
    pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices"),
    pytest.mark.usefixtures("quick_compilation"),
]


def trainer_with(config=CONFIG, **overrides):
    texts = {key.replace("__", "."): str(value) for key, value in overrides.items()}
    return Trainer(load_config(config, {"mesh.devices": "2", "dtype": "float32"} | texts))


def example_batch():
    frames = np.float32([pan(3, (32, 32), speed) for speed in (1, 2, 3, 4)] * 2) / 255
    frames *= np.linspace(0.4, 1, 8, dtype=np.float32)[:, None, None, None, None]
    motion, t = np.zeros((8, 32, 32, 2), np.float32), np.full(8, 0.5, np.float32)
    examples = Example(*frames.swapaxes(0, 1), t, motion, np.zeros(8, bool))
    return Batch(examples, np.full(8, 2, np.int32))


BATCH = example_batch()


@pytest.fixture(scope="module")
def plain():
    """The settings and a state, the gradients and the step's result, on one device."""
    settings = trainer_with(average_decay=0.5).settings
    buffers = random_variables(settings.level, 0.02)
    params = buffers.pop("params")
    state = TrainState(params, make_optimiser(settings.optimiser).init(params), buffers, params)
    return settings, jax.device_get(state), gradients_of(settings, state, BATCH)


def gradients_of(settings, state, batch, **changes):
    function = jax.jit(compute_gradients, static_argnums=0)
    return function(dataclasses.replace(settings, **changes), state.params, state.buffers, batch)


def distance(tree, expected):
    tree, expected = jax.device_get((tree, expected))
    return optax.tree.norm(optax.tree.sub(tree, expected)) / optax.tree.norm(expected)


@pytest.mark.parametrize("change", [{"remat": True}, {"scan": True}], ids=str)
def test_recomputation_gives_the_plain_gradients_and_statistics(plain, change):
    settings, state, expected = plain
    for pair in zip(gradients_of(settings, state, BATCH, **change), expected, strict=True):
        assert distance(*pair) < 1e-4


@pytest.mark.parametrize("key", ["census_weight", "consistency_weight"])
def test_a_flow_loss_adds_to_any_configs_loss_and_gradient(plain, key):
    settings, state, (gradients, _, metrics) = plain
    loss = trainer_with(**{f"loss.{key}": 50}).settings.loss
    changed, _, more = gradients_of(settings, state, BATCH, loss=loss)
    assert more["loss"] > metrics["loss"]
    assert 0.01 < distance(changed, gradients) < np.inf


def test_bfloat16_gives_nearly_the_plain_gradients_in_float32(plain):
    settings, state, (expected, *_) = plain
    level = settings.level.clone(dtype="bfloat16")
    gradients, *_ = gradients_of(settings, state, BATCH, level=level)
    assert 1e-4 < distance(gradients, expected) < 0.05
    assert {array.dtype.name for array in jax.tree.leaves(gradients)} == {"float32"}


def test_accumulation_takes_statistics_over_each_microbatch_on_all_devices(plain):
    settings, state, _ = plain
    parts = []
    for offset in (0, 1):
        part = jax.tree.map(lambda field, offset=offset: field[offset::2], BATCH)
        gradients, buffers, _ = gradients_of(settings, state, part)
        parts.append(gradients)
        state = state._replace(buffers=buffers)
    spread = jax.device_put(BATCH, sharding.by_sample(trainer_with().mesh))
    gradients, buffers, _ = gradients_of(settings, plain[1], spread, microbatches=2)
    assert distance(gradients, optax.tree.scale(0.5, optax.tree.add(*parts))) < 1e-4
    assert distance(buffers, state.buffers) < 1e-5


def test_accumulation_gives_the_plain_gradients_without_batch_statistics():
    settings = trainer_with("smoke", levels=1, scan=False).settings
    state = TrainState(random_variables(settings.level, 0.05)["params"], None, {}, None)
    reference, split = (gradients_of(settings, state, BATCH, microbatches=n)[0] for n in (1, 4))
    assert distance(split, reference) < 1e-4


@pytest.mark.parametrize("way", ["replicas", "shards", "pmap"])
def test_two_devices_take_the_plain_step(plain, way):
    settings, state, (gradients, buffers, metrics) = plain
    if way == "pmap":
        settings = dataclasses.replace(settings, level=settings.level.clone(axis_name="batch"))
        step = jax.pmap(
            lambda state, batch: train_step(settings, state, batch, 99, 1e-3), "batch",
            in_axes=(None, 0), out_axes=None, devices=jax.devices()[:2],
        )  # fmt: skip
        result = step(state, jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), BATCH))
    else:
        shards = 2 if way == "shards" else 1
        trainer = trainer_with(average_decay=0.5, mesh__shards=shards, deterministic=shards == 1)
        placed = sharding.spread(state, trainer.shardings)
        batch = jax.device_put(BATCH, sharding.by_sample(trainer.mesh))
        result = trainer.step_for("joint")(placed, batch, 99, 1e-3)
        assert all(array.is_deleted() for array in jax.tree.leaves(placed.params))
    after, measured = jax.device_get(result)
    _, expected = make_optimiser(settings.optimiser, 1e-3).update(
        gradients, state.optimiser, state.params
    )
    # Adam's first moment is the gradient, scaled.
    assert distance(optax.tree.get(after.optimiser, "mu"), optax.tree.get(expected, "mu")) < 1e-4
    assert distance(after.buffers, buffers) < 1e-5
    assert measured["loss"] == pytest.approx(float(metrics["loss"]), rel=1e-5)
    halfway = optax.tree.scale(0.5, optax.tree.add(state.params, after.params))
    assert distance(after.average, halfway) < 1e-6 < distance(after.params, state.params)


def test_a_step_that_is_not_finite_changes_nothing(plain):
    _, state, _ = plain
    trainer = trainer_with(average_decay=0.5, mesh__shards=2)
    nan_frames = BATCH.examples.first.copy()
    nan_frames[7, 0, 0] = np.nan
    batch = BATCH._replace(examples=BATCH.examples._replace(first=nan_frames))
    after, metrics = trainer.step_for("joint")(
        sharding.spread(state, trainer.shardings),
        jax.device_put(batch, sharding.by_sample(trainer.mesh)), 99, 1e-3,
    )  # fmt: skip
    assert metrics["skipped"]
    jax.tree.map(np.testing.assert_array_equal, jax.device_get(after), state)


def test_sharding_and_recomputation_lower_the_bytes_on_each_device():
    def compiled(**overrides):
        return trainer_with(**overrides).trace_step("joint").lower().compile()

    wide = {"model__width": 2048, "data__crop": 8, "data__scenes_per_batch": 2, "levels": 1}
    reference, split = compiled(**wide), compiled(**wide, mesh__shards=2)
    assert get_peak_bytes(split) < 0.9 * get_peak_bytes(reference)
    gathered = {c.shape for c in find_collectives(split) if c.kind == "all-gather"}
    assert (5, 5, 6, 2048) in gathered
    assert gathered <= {a.shape for a in jax.tree.leaves(trainer_with(**wide).abstract_state)}
    # Before JAX 0.12, a CPU merges the loop's recomputation back into the forward pass.
    if jax.__version_info__ >= (0, 12):
        deep = {"model__width": 64, "data__crop": 64, "levels": 3}
        assert get_peak_bytes(compiled(**deep, remat=True)) < 0.95 * get_peak_bytes(
            compiled(**deep)
        )


@pytest.mark.parametrize(
    "arguments",
    [["smoke", "levels=1"], ["paper", "levels=1", "data.crop=16", *flags(PAPER_OVERRIDES)]],
    ids=["compact", "paper"],
)
def test_devices_exchange_only_sums_and_hold_the_same_from_2_to_64(arguments, environment):
    script = Path(__file__).parents[2] / "benchmarks" / "scaling.py"
    arguments = [argument.removeprefix("--config.") for argument in arguments]
    command = [sys.executable, os.fspath(script), *arguments, "--batch=2", "--devices", "2", "64"]
    lines = subprocess.check_output(command, text=True, env=environment).splitlines()
    few, many = (line.strip("| ").split(" | ") for line in lines[-2:])
    assert (few[0], many[0]) == ("2", "64")
    assert few[2:] == many[2:]
    assert int(few[3]) > 0 == int(few[4])


@pytest.mark.parametrize(
    "preset", ["smoke", "compact", "refined", "best", "paper", "paper_warmup", "paper_small"]
)
def test_inference_and_the_step_lower_for_accelerators(preset):
    # Further levels and U-Net stages repeat the same operations. `fast` is a part of `best`.
    one_stage = {f"model__{part}widths": (8,) for part in ("", "search_", "refiner_")}
    overrides = {
        "compact": {"levels": 1},
        "refined": {"levels": 2},
        "best": one_stage | {"levels": 1},
    }
    trainer = trainer_with(preset, dtype="bfloat16", **overrides.get(preset, {}))
    buffers = shapes_of(trainer.level)
    model = Interpolator(trainer.level, buffers.pop("params"), buffers)
    frame = jax.ShapeDtypeStruct((32, 48, 3), np.uint8)
    inference = jax.jit(lambda model, frame: model.interpolate(frame, frame)).trace(model, frame)
    step = trainer.trace_step("joint")
    for platform in ("cuda", "tpu"):
        texts = [one.lower(lowering_platforms=(platform,)).as_text() for one in (inference, step)]
        assert all("stablehlo.convolution" in t and "LayoutConstraint" not in t for t in texts)
        assert "bf16" in texts[1]
