"""The warp versus torch's `grid_sample`, on real frames and their DIS flow."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import jax
import numpy as np
import torch
from common import Row, measure_median_ms, read_frame_pair
from jaxtyping import Array
from peers import DEVICE, ON_GPU, create_onnx_runner, wait_for_torch

from rrpn_jax import warp

SHAPES = [
    (8, 256, 256, 3),
    (8, 128, 128, 16),
    (1, 270, 480, 64),
    (1, 1080, 1920, 3),
    (1, 2160, 3840, 3),
]
# The arguments to differentiate, where 0 is the image and 1 the flow, and the target.
PASSES = {
    "forward": ((), "2x"),
    "with the flow's gradient": ((1,), "2x"),
    "with both": ((0, 1), "1x"),
}
IMPLEMENTATIONS = ("xla",)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_jax_warp(implementation: str, argnums: tuple[int, ...], *arrays: Array) -> list[Array]:
    value, pull_back = jax.vjp(functools.partial(warp, implementation=implementation), *arrays[:2])
    gradients = pull_back(arrays[2])
    return [value, *(gradients[index] for index in argnums)]


class GridSample(torch.nn.Module):
    def forward(self, image: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.grid_sample(image, grid, "bilinear", "border", True)


def run_torch_warp(sample: Callable, argnums: tuple[int, ...], *tensors: torch.Tensor) -> None:
    inputs = [tensors[index].detach().requires_grad_(index in argnums) for index in (0, 1)]
    value = sample(*inputs)
    if argnums:
        torch.autograd.grad(value, [inputs[index] for index in argnums], tensors[2])
    wait_for_torch()


def compare_warps(video: Path, shape: tuple[int, int, int, int]) -> Iterator[Row]:
    batch, height, width, channels = shape
    pair = read_frame_pair(video, height, width)
    gray_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair]
    flow = np.stack([cv2.DISOpticalFlow.create().calc(*gray_frames, None)] * batch)
    image = np.float32([pair[1][..., np.arange(channels) % 3]] * batch) / 255
    arrays = jax.device_put((image, flow, 1 - image))
    # `grid_sample` gets each layout and a precomputed grid, outside the timing.
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    grid = torch.tensor(
        np.float32(2 * (pixels + flow) / [width - 1, height - 1] - 1), device=DEVICE
    )
    last = torch.tensor(image, device=DEVICE).permute(0, 3, 1, 2)
    planar, interleaved = ((planes, grid, 1 - planes) for planes in (last.contiguous(), last))
    for name, (argnums, target) in PASSES.items():
        torch.compiler.reset()
        baselines = {
            "eager": (GridSample(), planar),
            "channels-last": (GridSample(), interleaved),
            "compiled": (torch.compile(GridSample(), dynamic=False), interleaved),
        }
        if not argnums and not ON_GPU:
            baselines["ONNX Runtime"] = create_onnx_runner(GridSample(), *planar[:2]), planar
        calls = [
            functools.partial(run_torch_warp, f, argnums, *tensors)
            for f, tensors in baselines.values()
        ]
        calls += [
            functools.partial(run_jax_warp, variant, argnums, *arrays)
            for variant in IMPLEMENTATIONS
        ]
        *times, copy = measure_median_ms(
            [*calls, lambda: arrays[0] + 1], rounds=5 if height > 1080 else 11
        )
        best = min(zip(times, baselines, strict=False))
        for implementation, time in zip(IMPLEMENTATIONS, times[len(baselines) :], strict=True):
            label = f"warp {'x'.join(map(str, shape))}, {name}" + f", {implementation}" * ON_GPU
            # A copy moves the image twice, and the warp the flow too.
            fraction = (
                "" if argnums else f"; {copy / time * (1 + 1 / channels):.0%} of the copy bandwidth"
            )
            yield Row(
                label,
                f"{time:.1f} ms{fraction}",
                f"{best[0]:.1f} ms, {best[1]}",
                f"{best[0] / time:.2f}x",
                target,
            )


def run_benchmark(video: Path) -> Iterator[Row]:
    for shape in SHAPES:
        yield from compare_warps(video, shape)
