"""`rrpn interpolate` versus FFmpeg's `minterpolate` and versus its components, and its start-up."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
from common import Row, make_clip, measure_median_ms, measure_seconds, read_frame_pair, run_command
from peers import ON_GPU

import rrpn_jax
from rrpn_jax.video.filters import run_graph
from rrpn_jax.video.input.reader import decode_video, open_video
from rrpn_jax.video.output.formats import Quality, choose_encoding, get_container
from rrpn_jax.video.output.writer import VideoTrack, create_video

FRAMES, SIZE = 240, (720, 1280)
# The settings that score best, and FFmpeg's own.
MINTERPOLATE = {"best": "mc_mode=aobmc:me_mode=bidir", "default": "mi_mode=mci"}


def transcode_with_filter(
    source: Path, target: Path, name: str, arguments: str, factor: int = 2
) -> None:
    """Decodes, filters to `factor` times the rate, and encodes with our settings."""
    with open_video(source) as video, create_video(target, overwrite=True) as output:
        rate, template, graph = factor * video.rate, next(decode_video(source)), av.filter.Graph()
        steps = graph.add_buffer(video.stream), graph.add(name, f"fps={rate}:{arguments}")
        graph.link_nodes(*steps, graph.add("buffersink")).configure()
        encoding = choose_encoding(template, get_container(target), Quality())
        track = VideoTrack(output, encoding, template, rate, 1 / rate)
        inputs = itertools.chain(video.frames(), [None])
        for index, frame in enumerate(
            predicted for decoded in inputs for predicted in run_graph(graph, decoded)
        ):
            track.write(frame, index / rate, 1 / rate)
        track.finish()


def measure_end_to_end(video: Path, directory: Path) -> Iterator[Row]:
    source, target = make_clip(video, directory / "in.mp4", SIZE, FRAMES), directory / "out.mp4"
    run_command(directory, "interpolate", source, "-o", target, "--end", 0.1)
    rrpn_seconds = run_command(directory, "interpolate", source, "-o", target, "--overwrite")
    label = f"`rrpn interpolate`, {FRAMES} frames of {SIZE[0]}p"
    for name, settings in MINTERPOLATE.items():
        peer = measure_seconds(
            transcode_with_filter, source, directory / "peer.mp4", "minterpolate", settings
        )
        yield Row(
            label,
            f"{rrpn_seconds:.1f} s",
            f"{peer:.1f} s, `minterpolate` {name}",
            f"{peer / rrpn_seconds:.2f}x",
            "2x",
        )

    # Our output substitutes for the model's frames, since repeated ones would be cheaper to encode.
    codecs = measure_seconds(
        transcode_with_filter, target, directory / "again.mp4", "fps", "round=near", 1
    )
    model, pair = rrpn_jax.load("fast"), read_frame_pair(video, *SIZE)
    model_seconds = (
        (FRAMES - 1) * measure_median_ms([lambda: model.interpolate(*pair)], 15)[0] / 1000
    )
    parts = max(model_seconds, codecs) if ON_GPU else model_seconds + codecs
    yield Row(
        "end to end, relative to its components",
        f"{rrpn_seconds:.1f} s",
        f"model {model_seconds:.1f} s, codecs {codecs:.1f} s",
        f"{rrpn_seconds / parts:.2f}x",
        "at most 1.15x",
    )


def measure_startup(video: Path, directory: Path) -> Iterator[Row]:
    time = min(run_command(directory, "--help") for _ in range(3))
    yield Row("`rrpn --help`", f"{time:.2f} s", "", "", "0.3 s")
    source = make_clip(video, directory / "pair.mp4", (1080, 1920), 2)
    command = "interpolate", source, "-o", directory / "pair.y4m", "--overwrite"
    for run, target in (("the first run", "15 s"), ("a later run", "3 s")):
        time = run_command(directory, *command)
        yield Row(f"one 1080p frame, {run}", f"{time:.1f} s", "", "", target)


def run_benchmark(video: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_startup(video, Path(directory))
        yield from measure_end_to_end(video, Path(directory))
