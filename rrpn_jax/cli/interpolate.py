"""Raise a video's frame rate, or slow it down."""

import argparse
import os
import sys
from pathlib import Path

from rrpn_jax.cli.options import add_model_options, add_overwrite_option
from rrpn_jax.errors import InputError
from rrpn_jax.limits import CODECS, DEFAULT_CRF, MAX_CRF, MAX_FACTOR, check_crf

_TIMING_OPTIONS = ("factor", "fps", "slow", "start", "end")
_OTHER_OPTIONS = ("levels", "input_fps", "codec", "crf", "lossless", "pixel_format", "overwrite")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        type=Path,
        nargs="+",
        help="videos, GIFs, images, or directories of videos or images; - reads YUV4MPEG",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        help=".mp4, .mov, .mkv, .webm, .gif or .y4m; frames/%%06d.png, .jpg or .tif; a directory, "
        "for an output named as each input; - writes YUV4MPEG",
    )
    timing = parser.add_argument_group("timing")
    rate = timing.add_mutually_exclusive_group()
    rate.add_argument(
        "--factor", type=int, help=f"output frames per input frame, up to {MAX_FACTOR} (default: 2)"
    )
    rate.add_argument("--fps", help="a target rate, such as 60, 59.94 or 60000/1001")
    timing.add_argument(
        "--slow",
        default=1,
        metavar="N",
        help="play N times slower, at the input's rate; audio is stretched and keeps its pitch",
    )
    timing.add_argument("--start", default=0, metavar="TIME", help="seconds, or [h:]m:s")
    timing.add_argument("--end", metavar="TIME")
    timing.add_argument("--input-fps", metavar="FPS", help="the frame rate of images (default: 25)")
    encoding = parser.add_argument_group("encoding")
    encoding.add_argument("--codec", help=f"{', '.join(CODECS)} (default: the least lossy)")
    compression = encoding.add_mutually_exclusive_group()
    compression.add_argument(
        "--crf",
        type=int,
        default=DEFAULT_CRF,
        help=f"compression, from 0 (lossless) to {MAX_CRF} (default: {DEFAULT_CRF})",
    )
    compression.add_argument(
        "--lossless", action="store_true", help="keep the input frames bit-exact, or fail"
    )
    encoding.add_argument(
        "--pixel-format",
        help="such as yuv444p (default: 4:2:0 in lossy .mp4 and .webm, else the input's)",
    )
    add_model_options(parser)
    add_overwrite_option(parser)


def run(options: argparse.Namespace) -> None:
    from rrpn_jax.video.temporal.timing import Retiming

    settings = {name: getattr(options, name) for name in _TIMING_OPTIONS + _OTHER_OPTIONS}
    Retiming.parse(*(settings[name] for name in _TIMING_OPTIONS))
    check_crf(options.crf)
    jobs, failure_count = _plan_jobs(options.input, options.output), 0

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.model.interpolator import load
    from rrpn_jax.video.job import interpolate_video

    model = load(options.model)
    for target, source in jobs.items():
        try:
            with show_progress("frames") as progress:
                frame_count = interpolate_video(
                    source, target, model=model, progress=progress, **settings
                )
        except (InputError, OSError) as error:
            if len(jobs) == 1:
                raise
            failure_count += 1
            print(f"rrpn: {' '.join(str(error).splitlines())}", file=sys.stderr)
        else:
            stream = sys.stderr if options.output == "-" else sys.stdout
            print(f"wrote {frame_count} frames to {target}", file=stream)
    if failure_count:
        raise InputError(f"{failure_count} of {len(jobs)} inputs failed")


def _plan_jobs(inputs: list[Path], output: str) -> dict[Path, list[Path]]:
    """Maps each output path to its input paths."""
    from rrpn_jax.video.input.sources import are_stills, list_videos
    from rrpn_jax.video.output.formats import CONTAINERS

    directory = Path(output)
    if output == "-" or (
        directory.suffix and not directory.is_dir() and not output.endswith(os.sep)
    ):
        if len(inputs) > 1 and not are_stills(inputs):
            raise InputError(f"{output}: several videos need a directory as their output")
        return {directory: inputs}
    inputs = [file for path in inputs for file in (path.is_dir() and list_videos(path)) or [path]]
    if are_stills(inputs):
        # Two images may be any pair. More are a sequence, so its directory cannot hold the output.
        if len(inputs) > 2 and directory.resolve() in {path.parent.resolve() for path in inputs}:
            raise InputError(f"{output}: is the input directory; choose another for the output")
        return {directory / "%06d.png": inputs}
    jobs: dict[Path, list[Path]] = {}
    used_paths = {path.resolve() for path in inputs}
    for path in inputs:
        container = CONTAINERS.get(path.suffix.lower())
        keeps_format = container and not container.is_images
        target = directory / (path.name if keeps_format else f"{path.stem}.mkv")
        if target.resolve() in used_paths:
            raise InputError(
                f"{target}: is an input, or the output of two; use separate directories"
            )
        used_paths.add(target.resolve())
        jobs[target] = [path]
    directory.mkdir(exist_ok=True)
    return jobs
