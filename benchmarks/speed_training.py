"""A training step of `paper` versus the same network in eager PyTorch."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import torch
from common import Row, make_clip, measure_median_ms, run_command
from paper_in_torch import Paper
from peers import DEVICE, ON_GPU, wait_for_torch

from rrpn_jax.data.sources import Sources
from rrpn_jax.training.config import load_config
from rrpn_jax.training.feed import iterate_batches
from rrpn_jax.training.schedule import JOINT, PYRAMID
from rrpn_jax.training.trainer import Trainer

# A CPU takes half of the paper's batch, at half of its side.
BATCH, CROP = (8, 352) if ON_GPU else (4, 176)


def run_benchmark(video: Path) -> Iterator[Row]:
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        (directory / "clips").mkdir()
        make_clip(video, directory / "clips" / "in.mp4", (480, 854), 41)
        run_command(directory, "prepare", directory / "clips", "-o", directory / "set")
        settings = {
            "init": "paper", "model.context": "vgg16", "model.edges": "gradient", "data.crop": CROP,
            "data.real_per_batch": BATCH, "data.prepared": directory / "set", "mesh.devices": 1,
        }  # fmt: skip
        trainer = Trainer(load_config("paper", {key: str(v) for key, v in settings.items()}))
        for part in (PYRAMID, JOINT):
            yield from compare_steps(trainer, part)


def compare_steps(trainer: Trainer, part: str) -> Iterator[Row]:
    state, step, wait_times = trainer.first_state(), trainer.step_for(part), []
    feed = iterate_batches(trainer.config, Sources(trainer.data, 0), trainer.mesh, range(1000))
    frames = [
        torch.tensor(np.array(f), device=DEVICE).permute(0, 3, 1, 2) for f in next(feed)[0][:3]
    ]
    network = Paper(refined=part == JOINT).to(DEVICE)
    network.compute_loss(*frames)
    network.to(memory_format=torch.channels_last)
    trainable = [tensor for tensor in network.parameters() if tensor.requires_grad]
    trained_params = {
        name: value for name, value in state.params.items() if part == JOINT or name != "refiner"
    }
    assert sum(map(torch.numel, trainable)) == sum(map(np.size, jax.tree.leaves(trained_params)))
    optimiser = torch.optim.Adam(trainable, 1e-5, fused=True)

    def run_jax_step() -> object:
        nonlocal state
        start = time.perf_counter()
        batch = jax.block_until_ready(next(feed))
        wait_times.append(1000 * (time.perf_counter() - start))
        state, metrics = step(state, batch, 0, 1e-5)
        return metrics

    def run_torch_step() -> None:
        optimiser.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
            loss = network.compute_loss(*frames)
        loss.backward()
        optimiser.step()
        wait_for_torch()

    with contextlib.closing(feed):
        jax_time, peer = measure_median_ms([run_jax_step, run_torch_step], rounds=3)
    label = f"a {part} step of `paper`, {BATCH}x{CROP}x{CROP}"
    yield Row(
        label,
        f"{jax_time:.0f} ms",
        f"{peer:.0f} ms, eager",
        f"{peer / jax_time:.2f}x",
        "2x" if ON_GPU else "1x",
    )
    yield Row(
        "data loading wait",
        f"{np.median(wait_times):.0f} ms",
        "",
        f"{np.median(wait_times) / jax_time:.1%}",
        "under 5%",
    )
