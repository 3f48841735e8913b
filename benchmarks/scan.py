"""Compares the time and memory of `compact`'s gradient through the scan and an unrolled loop."""

import functools

import jax
import numpy as np
from common import measure_median_ms, parse_video_argument, print_header, print_row, read_frame_pair
from jaxtyping import Array

import rrpn_jax
from rrpn_jax.model.pyramid import Params, run_pyramid

# Depth, batch and side. Each side is large enough for every level to run.
CASES = [(3, 8, 128), (6, 2, 512)]
MODEL = rrpn_jax.load("compact")


@functools.partial(jax.jit, static_argnums=(0, 1))
@functools.partial(jax.grad, argnums=2)
def compute_gradient(levels: int, scan: bool, params: Params, first: Array, last: Array) -> Array:
    result = run_pyramid(MODEL.level, {"params": params}, first, last, 0.5, levels, scan=scan)[0]
    return sum((output.frame**2).mean() for output in (result, *result.levels))


if __name__ == "__main__":
    source = parse_video_argument(__doc__)
    units = [f"{kind}, {unit}" for unit in ("ms", "MiB") for kind in ("scan", "loop")]
    print_header(["depth", "batch", *units, "time ratio", "memory ratio"])
    for depth, batch, side in CASES:
        pair = [np.float32([frame] * batch) / 255 for frame in read_frame_pair(source, side, side)]
        inputs = jax.device_put((MODEL.params, *pair))
        programs = [
            compute_gradient.lower(depth, scan, *inputs).compile() for scan in (True, False)
        ]
        times = measure_median_ms([functools.partial(p, *inputs) for p in programs], rounds=7)
        memory = [program.memory_analysis().temp_size_in_bytes / 2**20 for program in programs]
        ratios = times[0] / times[1], memory[0] / memory[1]
        print_row([depth, f"{batch}x{side}x{side}", *times, *memory, *ratios])
