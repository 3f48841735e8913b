"""Find the optical flow between two images or through a video, or draw a flow file."""

import argparse
import itertools
from pathlib import Path

from rrpn_jax.cli.options import add_model_options, add_overwrite_option
from rrpn_jax.errors import InputError
from rrpn_jax.files import check_output, write_directory_atomically

SUFFIXES = {"flo": ".flo", "kitti": ".png"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, help="an image, a video or a flow file")
    parser.add_argument("last", type=Path, nargs="?", help="the image after it")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        help=".flo for the forward flow, .png for its image, or a new directory for both "
        "flows, their images and occlusions",
    )
    parser.add_argument(
        "--format",
        choices=SUFFIXES,
        help="kitti writes flow as 16-bit PNG, in a directory or instead of the image",
    )
    parser.add_argument(
        "--full-length",
        type=length,
        metavar="PIXELS",
        help="the motion that gets a pure hue (default: each image's longest)",
    )
    add_model_options(parser)
    add_overwrite_option(parser)


def run(options: argparse.Namespace) -> None:
    suffix = options.output.suffix.lower()
    if suffix not in ("", *SUFFIXES.values()) and not options.output.is_dir():
        raise InputError(f"{options.output}: unknown extension; use .flo, .png or a directory")
    if suffix not in SUFFIXES.values():
        _write_directory(options)
    elif options.format and suffix != SUFFIXES[options.format]:
        raise InputError(f"--format {options.format} writes {SUFFIXES[options.format]} files")
    else:
        _write_file(options, as_image=suffix == ".png" and not options.format)


def _write_file(options: argparse.Namespace, as_image: bool) -> None:
    from rrpn_jax.flow.formats import read_flow, write_flow
    from rrpn_jax.flow.visualisation import write_flow_image
    from rrpn_jax.image.files import read_image_pair

    for source in filter(None, (options.first, options.last)):
        check_output(options.output, options.overwrite, source)
    if options.last:
        from rrpn_jax.model.interpolator import load

        pair = read_image_pair(options.first, options.last)
        flow = load(options.model).forward_flow(*pair, options.levels)
    elif options.first.suffix.lower() in SUFFIXES.values():
        flow = read_flow(options.first)
    else:
        raise InputError("give two images for one file, or a directory as -o for a video's flow")
    if as_image:
        write_flow_image(options.output, flow, options.full_length, options.overwrite)
    else:
        write_flow(options.output, flow, overwrite=options.overwrite)
    print(f"wrote {options.output}")


def _write_directory(options: argparse.Namespace) -> None:
    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.data.videos import read_video_frames
    from rrpn_jax.flow.visualisation import write_flows
    from rrpn_jax.image.files import read_image_pair
    from rrpn_jax.model.interpolator import load

    paths = options.first, options.last
    frames = read_image_pair(*paths) if options.last else read_video_frames(options.first)
    model, suffix, count = load(options.model), SUFFIXES[options.format or "flo"], 0
    with (
        write_directory_atomically(options.output) as directory,
        show_progress("pairs") as progress,
    ):
        for count, (first, last) in enumerate(itertools.pairwise(frames), 1):
            flows = model.flow(first, last, options.levels)
            write_flows(directory, f"{count - 1:06}", flows, suffix, options.full_length)
            progress(count, None)
        if not count:
            raise InputError(f"{options.first}: flow needs two frames")
    print(f"wrote the flow of {count} pair(s) in {options.output}")


def length(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)
