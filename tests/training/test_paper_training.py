import json
import re

import jax
import numpy as np
import pytest
import safetensors.numpy

import rrpn_jax
from rrpn_jax.model.pyramid import LevelOutput, Result
from rrpn_jax.training import paper_losses
from rrpn_jax.training.config import load_config
from rrpn_jax.training.loop import train
from rrpn_jax.training.schedule import plan_stages
from rrpn_jax.training.trainer import Trainer
from tests.tiny import PAPER_OVERRIDES, flags

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_equation_8_on_a_manually_computed_case():
    def level(side):
        ramp = np.broadcast_to(np.arange(side, dtype=np.float32)[:, None], (1, side, side, 2))
        return LevelOutput(3 * ramp, -ramp, None, np.full((1, side, side, 3), 0.4))

    # At each level the error is 0.2 on [-1, 1], and the flows' mean slope is 2, at any size.
    for side in (4, 16):
        result = Result(None, (level(side // 2), level(side)))
        loss = paper_losses.rrl_loss(result, np.full((1, side, side, 3), 0.5), 0.01)
        assert loss == pytest.approx(2 * (0.2 + 0.01 * 2), rel=1e-5)


def test_smoothness_downweights_a_flow_edge_on_an_image_edge():
    step = np.float32([[0, 1], [0, 1]]).reshape(1, 2, 2, 1)
    assert paper_losses.smoothness(step, step) == pytest.approx(np.exp(-2))
    assert paper_losses.smoothness(step, step.swapaxes(1, 2)) == pytest.approx(1)


def test_the_schedule_is_section_4_1():
    stages = plan_stages(load_config("paper"), refined=True, steps_per_epoch=72_000 / 8)
    assert [(stage.part, stage.steps.stop / 9000) for stage in stages] == [
        ("pyramid", 30), ("refinement", 45), ("joint", 60),
    ]  # fmt: skip
    rates = [stages[0].learning_rate(step) for step in (0, 15 * 9000 - 1, 15 * 9000)]
    rates += [stage.learning_rate(stage.steps.start) for stage in stages[1:]]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5, 1e-4, 1e-5])
    short = plan_stages(load_config("paper", {"steps": "8"}), refined=True, steps_per_epoch=None)
    assert [len(stage.steps) for stage in short] == [4, 2, 2]


def test_three_stages_train_their_own_parts_and_resume(prepared, tmp_path):
    layer = np.random.default_rng(0).normal(size=(64, 3, 3, 3)).astype(np.float32)
    biases = {f"features.{index}.bias": np.zeros(64, np.float32) for index in (0, 26)}
    safetensors.numpy.save_file({"features.0.weight": layer, **biases}, tmp_path / "v.safetensors")
    overrides = PAPER_OVERRIDES | {
        "levels": "1", "steps": "8", "checkpoint_every": "1", "mesh.devices": "1",
        "data.prepared": str(prepared), "data.crop": "16", "data.real_per_batch": "2",
        "pretrained.context": str(tmp_path / "v.safetensors"), "validation.every": "0",
    }  # fmt: skip
    config, models = load_config("paper", overrides), {}

    def keep(step, total):
        if step in (3, 4, 6, 8):
            models[step] = rrpn_jax.load(tmp_path / "reference")

    def interrupt(step, total):
        if step in (4, 5) and step not in stops:
            stops.append(step)
            raise KeyboardInterrupt

    def changed(before, after):
        parts = [
            (m.params["layers_0"], m.buffers["batch_stats"], m.params["refiner"])
            for m in (before, after)
        ]
        return [
            not jax.tree.all(jax.tree.map(np.array_equal, *pair))
            for pair in zip(*parts, strict=True)
        ]

    reference = train(config, tmp_path / "reference", keep)
    assert changed(models[3], models[4]) == [True, True, False]
    assert changed(models[4], models[6]) == [False, False, True]
    assert changed(models[6], models[8]) == [True, True, True]
    stored_kernel = reference.buffers["pretrained"]["refiner"]["context"]["kernel_0"]
    np.testing.assert_array_equal(stored_kernel, layer.transpose(2, 3, 1, 0))
    row = json.loads((tmp_path / "reference" / "metrics.jsonl").read_text().splitlines()[-1])
    assert 0 <= row["data_wait_share"] < 1

    stops = []
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(config, tmp_path / "interrupted", interrupt)
    if jax.default_backend() == "cpu":
        jax.tree.map(
            np.testing.assert_array_equal, train(config, tmp_path / "interrupted"), reference
        )

    # Another variant of Table 2 starts from this pyramid, with a fresh refinement network.
    other = overrides | {"model.refinement": "edge", "init": str(tmp_path / "reference")}
    start = Trainer(load_config("paper", other)).first_state().params
    jax.tree.map(np.testing.assert_array_equal, start["layers_0"], reference.params["layers_0"])
    assert not np.any(start["refiner"]["head"]["kernel"])


def test_a_dry_run_needs_no_data_or_pretrained_file(rrpn):
    overrides = PAPER_OVERRIDES | {"model.context": "vgg19", "model.edges": "hed", "levels": 1}
    overrides |= {"model.refinement_width": 64, "data.crop": 32}
    status, out, _ = rrpn("train", "--config=paper", "--dry-run", *flags(overrides))
    figures = dict(re.findall(r"(.+): ([\d.]+)", out))
    assert (status, figures["parameters"]) == (0, "0.31")
    # On four samples: refinement forward and back, at half size, and HED forward on two frames.
    flops = 2 * 4 * 32**2 * (3 * 0.31e6 / 4 + 2 * 9 * 64**2)
    assert float(figures["FLOPs per step, each device"]) == pytest.approx(flops / 1e9, rel=0.25)
    assert float(figures["memory, each device"]) > 3 * 4 * 0.31e6 / 2**20
