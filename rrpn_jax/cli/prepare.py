"""Turn videos, or the Vimeo-90K download, into a training set."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="a directory of videos, or vimeo_triplet")
    parser.add_argument(
        "-o",
        "--output",
        default="prepared",
        help="a new directory or gs:// path (default: prepared)",
    )
    parser.add_argument(
        "--window", type=int, help="frames in an example; more give other times (default: 3)"
    )
    parser.add_argument(
        "--short-side",
        type=int,
        help="in pixels, after resizing (default: at most 480; smaller videos keep their size)",
    )
    parser.add_argument(
        "--min-motion",
        type=float,
        help="the minimum 95th percentile of a window's motion, in pixels (default: 2)",
    )
    parser.add_argument(
        "--jpeg", type=int, metavar="QUALITY", help="store JPEG, such as 95, instead of PNG"
    )


def run(options: argparse.Namespace) -> None:
    from rrpn_jax.data.preparation.windows import KEPT, VERDICTS, WindowSettings

    names = ("window", "short_side", "min_motion", "jpeg")
    settings = WindowSettings(**{n: v for n in names if (v := getattr(options, n)) is not None})

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.data.preparation.prepare import prepare
    from rrpn_jax.tables import format_markdown

    with show_progress("videos") as progress:
        outcomes = prepare(options.source, options.output, settings, progress)
    read = [outcome for outcome in outcomes if not outcome.problem]
    rows = [
        {"source": o.name, "split": o.split} | {v: o.verdicts[v] for v in VERDICTS} for o in read
    ]
    totals = {verdict: sum(o.verdicts[verdict] for o in read) for verdict in VERDICTS}
    print(format_markdown([*rows, {"source": "all", **totals}]), end="\n\n")
    for outcome in outcomes:
        if outcome.problem:
            print(f"skipped {outcome.name}: {outcome.problem}")
    splits = sorted({outcome.split for outcome in read if outcome.split})
    sizes = (f"{sum(o.verdicts[KEPT] for o in read if o.split == s)} {s}" for s in splits)
    print(f"wrote {options.output}: {', '.join(sizes)}")
