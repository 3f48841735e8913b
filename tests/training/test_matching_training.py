"""The matching loss against NumPy oracles, and the configs and the step that use it."""

import itertools
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from scipy import special

from rrpn_jax import InputError, load
from rrpn_jax.data.batches import DataSettings
from rrpn_jax.data.example import Example
from rrpn_jax.data.sources import Sources
from rrpn_jax.evaluation.perceptual import (
    compare_lpips_features,
    extract_lpips_features,
    load_lpips,
)
from rrpn_jax.model.level import State
from rrpn_jax.model.matching.matcher import DISPLACEMENT_PENALTY
from rrpn_jax.model.matching.search import Selection
from rrpn_jax.model.pyramid import LevelOutput, Result
from rrpn_jax.model.registry import build_level
from rrpn_jax.model.storage.weights import save_weights
from rrpn_jax.training import matching_losses
from rrpn_jax.training import trainer as trainer_module
from rrpn_jax.training.config import check_config, load_config
from rrpn_jax.training.distributed import sharding
from rrpn_jax.training.losses import LossSettings
from rrpn_jax.training.run.metrics_writer import MetricsWriter
from rrpn_jax.training.step import Batch
from rrpn_jax.training.teacher import apply_teacher
from rrpn_jax.training.trainer import Trainer
from rrpn_jax.training.validation import Validation
from tests import backbones
from tests.media import pan
from tests.tiny import random_variables

pytestmark = pytest.mark.usefixtures("quick_compilation")

TINY_OVERRIDES = {
    "model.widths": "(4,)", "model.search_widths": "(4,)", "levels": "1", "data.crop": "32",
    "data.real_per_batch": "1", "data.scenes_per_batch": "1", "mesh.devices": "1",
    "optimiser.name": "adam",
}  # fmt: skip
SETTINGS = LossSettings(**load_config("best").loss)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def vgg_file(tmp_path_factory):
    with backbones.mock_backbones(tmp_path_factory.mktemp("backbones")) as paths:
        yield str(paths["lpips"])


def test_the_search_loss_equals_a_loop_over_cells(rng):
    candidates = np.float32(rng.uniform(2, 3, (16, 1, 1, 4, 2)))
    # Accurate in cell 0: the current motion; in 1: a neighbour; in 2: a match; in 3: none.
    candidates[[0, 8, 14], 0, 0, [0, 1, 2]] = 0.1
    logits, motion = np.float32(rng.normal(size=(1, 1, 4, 16))), np.float32([5, -7])
    expected = 0
    for cell, weight in enumerate([1, 4, 10, 1]):
        errors = np.abs(candidates[:, 0, 0, cell]).sum(-1)
        probability = special.softmax(logits[0, 0, cell]) @ np.exp(-3 * (errors - errors.min()))
        expected -= weight * np.log(probability) / 4
    selection = Selection(None, candidates + motion, logits)
    actual = jax.jit(matching_losses.compute_search_loss)(selection, motion)
    np.testing.assert_allclose(actual, [expected], rtol=1e-4)


def compute_cross_entropy(query, keys, position, target):
    """Of the softmax over `keys` (y x c), against a bilinear distribution around `target`."""
    grid = np.moveaxis(np.indices(keys.shape[:2])[::-1], 0, -1)
    logits = 5 * keys @ query - DISPLACEMENT_PENALTY * np.abs(grid - position).sum(-1)
    target = np.clip(target, 0, grid[-1, -1])
    return -(np.maximum(1 - np.abs(grid - target), 0).prod(-1) * special.log_softmax(logits)).sum()


def test_the_match_loss_equals_a_loop_over_visible_cells(rng):
    first, last = np.float32(rng.normal(0, 0.15, (2, 2, 3, 4, 48)))
    # The background moves by (0.25, 0) cells. An object moves from cell (0, 0) to cell (2, 1).
    end_motions = np.tile(np.float32([2, 0]), (2, 2, 24, 32, 1))
    end_motions[:, 0, :8, :8] = end_motions[:, 1, 8:16, 16:24] = 16, 8
    # The background of cell (3, 2) leaves the frame.
    end_motions[:, 0, 16:, 24:] = 6, 0
    weights = np.ones((2, 3, 4))
    weights[0, 0, 0] = weights[1, 1, 2] = 4
    weights[0, 1, 2] = weights[1, 0, 0] = weights[:, 2, 3] = 0
    expected = 0
    for side, y, x in itertools.product(range(2), range(3), range(4)):
        queries, keys, sign = [(first[0], last[0], 1), (last[0], first[0], -1)][side]
        target = (x, y) + sign * end_motions[0, side, 8 * y, 8 * x] / 8
        error = compute_cross_entropy(queries[y, x], keys, (x, y), target)
        expected += weights[side, y, x] * error / (weights[side].sum() + 1) / 2
    actual = jax.jit(matching_losses.compute_match_loss)(
        first, last, 5.0, end_motions, np.array([True, False])
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_level_terms_scale_the_motion_and_skip_unknown_rows_and_unused_levels():
    def fill(side, *values):
        return np.tile(np.float32(values), (3, side, side, 1))

    frames, t = fill(16, 0.5, 0.5, 0.5), np.full(3, 0.25, np.float32)
    examples = Example(frames, frames, frames, t, fill(16, 8, 0), np.array([True, True, False]))
    # The flows and the first candidate are exact, and the frames have an error of 0.01.
    outputs = [
        LevelOutput(fill(s, -s / 8, 0), fill(s, 3 * s / 8, 0), None, fill(s, 0.51, 0.51, 0.51))
        for s in (4, 8)
    ]
    selections = [
        Selection(None, np.stack([fill(s, s / 2, 0), fill(s, 20, 0)]), fill(s, 0, 0))
        for s in (4, 2)
    ]
    outputs[0].flow_to_last[1:] = 9
    terms = jax.jit(matching_losses.compute_level_terms, static_argnums=(0, 5))(
        SETTINGS, Result(None, tuple(outputs)), selections, examples, np.int32([2, 1, 2]), 1
    )
    expected = {
        "levels": 5 / 6 * np.log1p((0.01 / 0.005) ** 2),
        "flow": 0,
        "search": 3 / 4 * np.log1p(np.log(2) / 0.3),
    }
    assert jax.device_get(terms) == pytest.approx(expected, abs=1e-4)


def test_each_row_renders_the_level_that_its_seed_selects():
    sample = jax.jit(matching_losses.sample_level_indices, static_argnums=(1, 2))
    indices = sample(np.arange(2000, dtype=np.uint32), 0, (0.4, 0.4, 0.2))
    np.testing.assert_allclose(np.bincount(indices) / 2000, [0.4, 0.4, 0.2], atol=0.04)
    states = [State(*np.full((4, 3, side, side, 2), side + 1.0)) for side in (4, 2, 1)]
    selected = jax.jit(matching_losses.select_level)(states, np.int32([1, 0, 2]))
    np.testing.assert_allclose(selected.flow_to_last[:, 0, 0, 0], [2 * 3, 5, 4 * 2])


def test_a_frame_term_adds_the_log_of_lpips(vgg_file):
    weights = load_lpips(vgg_file)
    # Uniform frames have the same LPIPS in every window.
    frame, target = (np.full((1, 32, 32, 3), value, np.float32) for value in (0.2, 0.7))

    @jax.jit
    def compute_both(weights, frame, target):
        features = (extract_lpips_features(weights, f[:, :16, :16]) for f in (frame, target))
        return compare_lpips_features(weights, *features), matching_losses.compute_frame_terms(
            SETTINGS, {"refined": frame}, target, weights, "float32", jax.random.key(0)
        )

    [lpips], terms = compute_both(weights, frame, target)
    pixel_term = np.log1p(2 * 0.03 * (0.5 - 0.03 / 2) / 0.005**2)
    assert lpips > 0.01
    assert terms["refined"] == pytest.approx(pixel_term + 2.5 * np.log1p(lpips / 0.015), rel=1e-4)


def test_a_step_gives_every_parameter_a_finite_gradient(vgg_file):
    overrides = {"model.refiner_widths": "(4,)", "pretrained.perceptual": vgg_file}
    trainer = Trainer(load_config("best", TINY_OVERRIDES | overrides))
    state = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), trainer.abstract_state)
    state = state._replace(params=random_variables(trainer.level, 0.05)["params"])
    frames = np.float32([pan(3, (32, 32), speed) for speed in (2, 3)]).swapaxes(0, 1) / 255
    motions = np.tile(np.float32([-4, 0]), (2, 2, 32, 32, 1))
    t, known = np.float32([0.5, 0.5]), np.array([True, False])
    examples = Example(*frames, t, motions[:, 0], known, motions)
    batch = Batch(examples, np.int32([1, 1]), np.uint32([1, 2]))
    updated, metrics = jax.device_get(
        trainer.step_for("joint")(sharding.spread(state, trainer.shardings), batch, 0, 1e-3)
    )
    assert not metrics["skipped"]
    assert updated.buffers == {}
    weights = dict(unrefined=0.8, refined=1, levels=0.4, flow=0.6, search=1, match=0.5)
    total = sum(weight * metrics[f"loss/{name}"] for name, weight in weights.items())
    assert metrics["loss"] == pytest.approx(total, rel=1e-5)
    # Adam's first moment is the gradient, scaled.
    for path, moment in jax.tree.leaves_with_path(optax.tree.get(updated.optimiser, "mu")):
        assert 0 < np.abs(moment).max() < np.inf, path


def test_the_abstract_lpips_weights_match_the_loaded_ones(vgg_file, monkeypatch):
    monkeypatch.setattr(trainer_module, "VGG_WIDTHS", backbones.VGG_WIDTHS)
    mesh = sharding.make_mesh(load_config("smoke"))
    actual, expected = (
        jax.tree.map(lambda array: (array.shape, array.dtype), weights)
        for weights in (trainer_module._make_abstract_lpips(mesh), load_lpips(vgg_file))
    )
    assert actual == expected


def test_fast_starts_from_the_pyramid_of_best(tmp_path):
    best = build_level(load_config("best", TINY_OVERRIDES).model.to_dict())
    variables, path = random_variables(best), tmp_path / "best.safetensors"
    save_weights(path, best, variables)
    trainer = Trainer(load_config("fast", TINY_OVERRIDES | {"init": str(path)}))
    del variables["params"]["refiner"]
    jax.tree.map(np.testing.assert_array_equal, trainer._load_initial_variables(), variables)


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("best", {"data.scene_style": "layers"}, "requires config.data.scene_style=hard"),
        ("compact", {"loss.name": "matching"}, "requires config.model.name=matching"),
        ("best", {"data.crop": "24"}, "crop of at least 26"),
        ("best", {"validation.metric": "ssim"}, "one of psnr, lpips, resnet"),
    ],
)
def test_an_invalid_matching_config_is_refused(preset, overrides, message):
    with pytest.raises(InputError, match=message):
        check_config(load_config(preset, overrides))


def test_resuming_a_compact_run_as_fast_names_its_config(refused, tmp_path):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    refused("resume it with --config compact", "train", "--config", "fast", "--workdir", tmp_path)


@pytest.mark.parametrize(("metric", "expected"), [("psnr", 1), ("lpips", 2)])
def test_the_validation_metric_selects_the_best_step(metric, expected, tmp_path):
    writer = MetricsWriter(tmp_path, metric)
    for step, psnr, lpips in ((1, 32.0, 0.2), (2, 31.0, 0.1), (3, 30.0, 0.3)):
        writer.add(step, {"validation/psnr": psnr, "validation/lpips": lpips})
    assert writer.best_step() == expected


def test_validation_scores_the_selected_perceptual_metric(clips, vgg_file):
    overrides = {"data": str(clips), "samples": "1", "metric": "lpips"}
    overrides = {f"validation.{key}": value for key, value in overrides.items()}
    config = load_config("smoke", overrides | {"pretrained.perceptual": vgg_file})
    scores = Validation(config, Sources(DataSettings(**config.data), 0)).score(load("blend"))
    assert 0 < scores["validation/lpips"] < scores["validation/psnr"]
    assert "validation/resnet" not in scores


def test_real_examples_that_a_teacher_labels_add_no_match_loss(rng):
    frames, motions = np.zeros((1, 16, 16, 3), np.float32), np.zeros((1, 2, 16, 16, 2), np.float32)
    real = Example(*[frames] * 3, np.float32([0.5]), motions[:, 0], np.array([False]), motions)

    @jax.jit
    def compute_loss(teacher, examples, descriptors):
        labelled = apply_teacher(teacher, examples)
        return matching_losses.compute_match_loss(
            *descriptors, 5.0, labelled.end_motions, labelled.motion_known
        )

    teacher, descriptors = load("blend"), np.float32(rng.normal(size=(2, 1, 2, 2, 48)))
    scene = real._replace(motion_known=np.array([True]))
    assert compute_loss(teacher, real, descriptors) == 0 < compute_loss(teacher, scene, descriptors)
