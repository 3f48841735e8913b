"""Drop every second frame of a bundled clip, interpolate them, and score the result."""

import argparse
from pathlib import Path

from rrpn_jax.cli.options import add_model_options, add_overwrite_option
from rrpn_jax.errors import InputError
from rrpn_jax.files import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("demo.mp4"), help="(default: demo.mp4)"
    )
    add_model_options(parser)
    add_overwrite_option(parser)


def run(options: argparse.Namespace) -> None:
    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.evaluation.scores import Scores, average_scores, score_sample, score_triplets
    from rrpn_jax.evaluation.triplets import read_triplets
    from rrpn_jax.model.interpolator import load
    from rrpn_jax.video.demo import DEMO_CLIP, write_side_by_side
    from rrpn_jax.video.input.reader import open_video
    from rrpn_jax.video.output.formats import get_container

    if not get_container(options.output).audio:
        raise InputError(f"{options.output}: unknown extension; use .mp4, .mov, .mkv or .webm")
    check_output(options.output, options.overwrite, DEMO_CLIP)
    model, triplets = load(options.model), list(read_triplets(DEMO_CLIP))
    output_frames, samples = [triplets[0].first], list[Scores]()
    with show_progress("frames") as progress:
        for triplet in triplets:
            progress(len(samples), len(triplets))
            frame = model.interpolate(triplet.first, triplet.last, levels=options.levels)
            output_frames += [frame, triplet.last]
            samples.append(score_sample(triplet, frame))
    scores = average_scores(samples)
    blend_scores = average_scores(score_triplets(load("blend"), triplets))
    with open_video(DEMO_CLIP) as video:
        write_side_by_side(options.output, output_frames, video.rate, options.overwrite)
    print(f"PSNR against the {len(triplets)} dropped frames: {scores['psnr']:.2f} dB")
    print(f"frame blending, for comparison: {blend_scores['psnr']:.2f} dB")
    print(f"wrote {options.output}: the input on the left, twice its frame rate on the right")
