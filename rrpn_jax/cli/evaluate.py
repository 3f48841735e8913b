"""Score a model against true middle frames, or against true flow."""

import argparse
import json
from pathlib import Path

from rrpn_jax.cli import evaluate_flow
from rrpn_jax.cli.options import add_model_options, add_selection_options, add_unrefined_option
from rrpn_jax.cli.scoring_options import add_scoring_options, get_perceptual_files
from rrpn_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        help="a video, a directory of videos, a prepared set, or the root of Middlebury, UCF101, "
        "Vimeo-90K or SNU-FILM",
    )
    parser.add_argument(
        "--flow", action="store_true", help="score flow, on Middlebury, Sintel or KITTI"
    )
    parser.add_argument(
        "--flow-files",
        type=Path,
        metavar="DIRECTORY",
        help="score another method's .flo or KITTI files, instead of a model's flow",
    )
    add_selection_options(parser)
    add_scoring_options(parser)
    parser.add_argument("--per-sample", action="store_true", help="also give each triplet's scores")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="print one JSON object")
    style.add_argument("--csv", action="store_true", help="print comma-separated values")
    add_model_options(parser)
    add_unrefined_option(parser)


def run(options: argparse.Namespace) -> None:
    perceptual_files = get_perceptual_files(options)
    if options.flow or options.flow_files:
        if options.gap or perceptual_files:
            raise InputError("--gap and --perceptual apply to triplets, not to flow")
        evaluate_flow.run(options)
        return

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.evaluation import scores
    from rrpn_jax.evaluation.triplets import Selection, read_triplets
    from rrpn_jax.tables import format_table

    model = scores.load_for_scoring(options.model, options.unrefined)
    selection = Selection(options.starts, options.split, options.min_motion, options.gap)
    samples = []
    with show_progress("triplets") as progress:
        triplets = read_triplets(options.data, selection)
        for sample in scores.score_triplets(model, triplets, options.levels, perceptual_files):
            samples.append(sample)
            progress(len(samples), None)

    means, splits = scores.average_scores(samples), scores.average_by_split(samples)
    shown = samples if options.per_sample else []
    if options.json:
        details = {"splits": splits, "per_sample": shown}
        print(json.dumps(means | {key: value for key, value in details.items() if value}))
        return
    rows = [*shown, *({"name": "mean", "split": s, **mean} for s, mean in splits.items())]
    rows.append({"name": "mean", **means})
    print(format_table(rows, options.csv), end="")
