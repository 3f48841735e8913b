"""One new frame versus RIFE, its cost against size, and the scan against a loop."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import torch
from common import Row, measure_median_ms, read_frame_pair
from peers import DEVICE, ON_GPU, RUNTIMES, create_rife_runner

import rrpn_jax
from rrpn_jax.model.pyramid import run_pyramid
from rrpn_jax.ops.convolve import get_compiler_options

SIZES = {"480p": (480, 854), "720p": (720, 1280), "1080p": (1080, 1920), "4K": (2160, 3840)}
TARGETS = {"fast": "2x" if ON_GPU else "6x; 10x from 1080p", "best": "2x"}


def load_model(name: str) -> rrpn_jax.Interpolator:
    """Loads the model in bfloat16 on a GPU, to match RIFE's 16-bit precision."""
    model = rrpn_jax.load(name)
    dtype = "bfloat16" if ON_GPU else "float32"
    return dataclasses.replace(model, level=model.level.clone(dtype=dtype))


MODELS = {name: load_model(name) for name in TARGETS}
FAST = MODELS["fast"]


def compare_with_rife(video: Path) -> Iterator[Row]:
    costs, runtime = {}, ""
    for name, size in SIZES.items():
        pair = read_frame_pair(video, *size)
        tensors = [torch.from_numpy(frame).to(DEVICE) for frame in pair]
        # At 4K all three would need over 24 GiB, so a CPU runs only the fastest runtime at 1080p.
        runtimes = RUNTIMES[:2] if ON_GPU else (runtime,) if name == "4K" else RUNTIMES
        calls = [
            functools.partial(create_rife_runner(variant, tensors[0]), *tensors)
            for variant in runtimes
        ]
        frames = jax.device_put(pair) if ON_GPU else pair
        model_calls = [functools.partial(model.interpolate, *frames) for model in MODELS.values()]
        times = measure_median_ms([*model_calls, *calls], rounds=20 if ON_GPU else 3)
        peer, runtime = min(zip(times[len(model_calls) :], runtimes, strict=True))
        for (preset, target), time in zip(TARGETS.items(), times, strict=False):
            yield Row(
                f"`{preset}`, {name}",
                f"{time:.1f} ms",
                f"{peer:.1f} ms, RIFE {runtime}",
                f"{peer / time:.2f}x",
                target,
            )
        costs[name] = model_calls[0], FAST.memory_needed(pair[0]) / pair[0].size
    (small, small_memory), (large, large_memory) = costs["720p"], costs["4K"]
    small_time, large_time = measure_median_ms([small, large], rounds=5)
    for metric, ratio in (
        ("time", large_time / 9 / small_time),
        ("memory", large_memory / small_memory),
    ):
        yield Row(f"{metric} per pixel, 4K over 720p", "", "", f"{ratio:.2f}x", "at most 1.2x")


def measure_scan_and_peak(video: Path) -> Iterator[Row]:
    def interpolate_frame(scan: bool, variables: dict, *pair: jax.Array) -> jax.Array:
        levels = FAST.level.default_levels(SIZES["720p"])
        return run_pyramid(FAST.level, variables, *pair, 0.5, levels, scan=scan)[0].frame

    inputs = (
        FAST.variables,
        *(jnp.float32(f[None]) / 255 for f in read_frame_pair(video, *SIZES["720p"])),
    )
    traced = [
        jax.jit(interpolate_frame, static_argnums=0).trace(scan, *inputs) for scan in (True, False)
    ]
    options = get_compiler_options(jax.default_backend())
    side = 8192 if ON_GPU else 2048
    matrix = jnp.ones((side, side), FAST.level.dtype)
    calls = [functools.partial(variant.lower().compile(options), *inputs) for variant in traced]
    scan, loop, product = measure_median_ms([*calls, lambda: matrix @ matrix], rounds=11)
    yield Row(
        "the scan over an unrolled loop, 720p",
        f"{scan:.1f} ms",
        f"{loop:.1f} ms",
        f"{scan / loop:.2f}x",
        "at most 1.1x",
    )
    # XLA undercounts a scan.
    operations = traced[1].lower().cost_analysis()["flops"]
    rate, peak = operations / scan / 1e6, 2 * side**3 / product / 1e6
    yield Row(
        f"`fast`, {operations / 1280 / 720:,.0f} FLOP per pixel",
        f"{rate:.0f} GFLOP/s",
        f"{peak:.0f} GFLOP/s, a matrix product",
        f"{rate / peak:.0%}",
        "",
    )


def run_benchmark(video: Path) -> Iterator[Row]:
    yield from compare_with_rife(video)
    yield from measure_scan_and_peak(video)
