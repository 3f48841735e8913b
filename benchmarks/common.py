"""Shared timing functions and inputs for the benchmarks."""

import argparse
import itertools
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import jax

from rrpn_jax.image.frame import Frame
from rrpn_jax.video.demo import DEMO_CLIP
from rrpn_jax.video.input.reader import decode_video, to_rgb


class Row(NamedTuple):
    metric: str
    rrpn: str = "not measured"
    peer: str = ""
    ratio: str = ""
    target: str = ""


def measure_seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call(*arguments))
    return time.perf_counter() - start


def run_command(directory: Path, *arguments: object, wrapper: Sequence[str] = ()) -> float:
    """Returns the wall time in seconds of an `rrpn` subprocess that caches in `directory`."""
    environment = os.environ | {"RRPN_CACHE": str(directory), "JAX_COMPILATION_CACHE_DIR": ""}
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    command = [*wrapper, sys.executable, "-m", "rrpn_jax", *map(str, arguments)]
    start = time.perf_counter()
    if (run := subprocess.run(command, env=environment, capture_output=True)).returncode:
        raise SystemExit(run.stderr.decode())
    return time.perf_counter() - start


def make_clip(video: Path, path: Path, size: tuple[int, int], frame_count: int) -> Path:
    """Writes `frame_count` frames at `size`, looping `video` forwards and backwards."""
    frames = [*itertools.islice(decode_video(video), frame_count)]
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 30, {"crf": "18", "preset": "veryfast"})
        stream.height, stream.width = size
        for index, frame in zip(range(frame_count), itertools.cycle(frames + frames[-2:0:-1])):
            frame.time_base, frame.pts, frame.pict_type = Fraction(1, 30), index, 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def measure_median_ms(
    calls: Sequence[Callable[[], object]], rounds: int, warm_up_each_round: bool = True
) -> list[float]:
    """Times the calls in interleaved rounds, so that load spikes affect all of them equally.

    `warm_up_each_round` adds an untimed call first, so the other runtime's threads become idle.
    """
    samples: list[list[float]] = [[] for _ in calls]
    for round_index in range(rounds):
        for call, call_samples in zip(calls, samples, strict=True):
            if warm_up_each_round or not round_index:
                jax.block_until_ready(call())
            call_samples.append(1000 * measure_seconds(call))
    return [statistics.median(call_samples) for call_samples in samples]


def parse_video_argument(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "video", type=Path, nargs="?", default=DEMO_CLIP, help="the source of frames"
    )
    return parser.parse_args().video


def read_frame_pair(video: Path, height: int, width: int) -> list[Frame]:
    frames = itertools.islice(decode_video(video), 0, 3, 2)
    return [cv2.resize(to_rgb(frame), (width, height)) for frame in frames]


def print_header(columns: Sequence[str], peer: str = "") -> None:
    device = jax.devices()[0].device_kind
    print(
        f"\n{device}, {os.cpu_count()} {platform.machine()} cores, JAX {jax.__version__} {peer}\n"
    )
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Iterable[object]) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
