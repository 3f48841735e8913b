"""Score models over pyramid depths, or train and score a grid of configs and seeds."""

import argparse

from rrpn_jax.cli.options import (
    add_selection_options,
    add_unrefined_option,
    depths,
    parse_integers,
    parse_overrides,
)
from rrpn_jax.cli.scoring_options import add_scoring_options, get_perceptual_files
from rrpn_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", help="sets to score on, as for rrpn evaluate")
    parser.add_argument(
        "-o",
        "--output",
        default="sweep",
        help="the directory for runs and results (default: sweep)",
    )
    parser.add_argument(
        "--model", action="append", default=[], help="a model to score; repeat it (default: fast)"
    )
    parser.add_argument(
        "--levels",
        type=depths,
        default="1-5",
        help="depths to score, such as 1-8 or 2,4; auto chooses by frame size (default: 1-5)",
    )
    add_selection_options(parser)
    add_scoring_options(parser)
    add_unrefined_option(parser)
    parser.add_argument(
        "--job", type=job, default=(0, 1), metavar="I/N", help="run shard I of N, from 0"
    )
    training = parser.add_argument_group("training")
    training.add_argument(
        "--config", help="a preset or .py file to train; takes --config.KEY=VALUE"
    )
    training.add_argument(
        "--vary",
        action="append",
        nargs="+",
        default=[],
        metavar=("KEY VALUE", "VALUE"),
        help="train with each value, such as --vary levels 1 2 3; repeat it for a grid",
    )
    training.add_argument("--seeds", type=parse_integers, help="train with each, such as 0,1,2")


def run(options: argparse.Namespace) -> None:
    perceptual_files = get_perceptual_files(options)
    overrides = parse_overrides(options.overrides)
    varied = {key.removeprefix("config."): values for key, *values in options.vary}
    if not options.config and (overrides or varied or options.seeds):
        raise InputError("--vary, --seeds and --config.KEY need a --config to train")
    if not all(varied.values()) or len(varied) < len(options.vary):
        raise InputError("--vary takes a key, once, and its values, such as --vary levels 1 2 3")

    from etils import epath

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.evaluation.triplets import Selection
    from rrpn_jax.experiments.plan import Entry, plan_training_entries
    from rrpn_jax.experiments.plots import plot_sweep
    from rrpn_jax.experiments.report import build_run_rows, collect_scores, format_report
    from rrpn_jax.experiments.sweep import BASELINE, Sweep
    from rrpn_jax.files import write_bytes
    from rrpn_jax.tables import format_csv

    directory = epath.Path(options.output)
    models = [BASELINE, *(options.model or ([] if options.config else ["fast"]))]
    entries = [Entry(model, model) for model in dict.fromkeys(models)]
    if options.config:
        entries += plan_training_entries(
            options.config, overrides, varied, options.seeds, directory
        )
    selection = Selection(options.starts, options.split, options.min_motion, options.gap)
    sets = list(dict.fromkeys(options.data))
    sweep = Sweep(
        directory, entries, sets, options.levels, selection, options.unrefined, perceptual_files
    )
    with show_progress("tasks") as progress:
        sweep.run(options.job, progress)

    results, missing = sweep.results()
    if missing:
        print(f"this job is done; other jobs have {missing} scores left, and the last one reports")
        return
    report = format_report(results)
    write_bytes(directory / "report.md", report.encode())
    write_bytes(directory / "results.csv", format_csv(build_run_rows(results)).encode())
    write_bytes(directory / "depth.png", plot_sweep(collect_scores(results)))
    print(f"{report}\nwrote report.md, results.csv and depth.png in {directory}")


def job(text: str) -> tuple[int, int]:
    number, count = map(int, text.split("/"))
    if not 0 <= number < count:
        raise ValueError(text)
    return number, count
