"""Plot flow error and PSNR against the severity of generated challenges."""

import argparse
from pathlib import Path

from rrpn_jax.cli.options import add_overwrite_option, depths
from rrpn_jax.errors import InputError
from rrpn_jax.files import check_output, write_bytes
from rrpn_jax.limits import check_integer

MODELS = ("fast", "horn_schunck", "lucas_kanade")
TEXTURES = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("stress.png"), help="(default: stress.png)"
    )
    parser.add_argument(
        "--model", action="append", help=f"a model; repeat it (default: {', '.join(MODELS)})"
    )
    parser.add_argument(
        "--levels", type=depths, default="auto", help="depths, such as 1-5 or 2,4 (default: auto)"
    )
    parser.add_argument("--challenge", action="append", help="one to run; repeat it (default: all)")
    parser.add_argument("--scenes", type=int, default=4, help="for each severity (default: 4)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stills", help="a directory of photographs for textures (default: noise)")
    parser.add_argument("--csv", action="store_true", help="print comma-separated values")
    add_overwrite_option(parser)


def run(options: argparse.Namespace) -> None:
    if options.output.suffix.lower() != ".png":
        raise InputError(f"{options.output}: unknown extension; use .png")
    check_output(options.output, options.overwrite)
    check_integer("--scenes", options.scenes, 1, 1000)
    check_integer("--seed", options.seed, 0, 10**6)

    import jax
    import numpy as np

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.data.synthetic.stress import CHALLENGES, SIZE
    from rrpn_jax.data.synthetic.textures import find_photographs, make_textures
    from rrpn_jax.experiments.plots import plot_stress
    from rrpn_jax.experiments.stress import run_stress
    from rrpn_jax.model.interpolator import load
    from rrpn_jax.tables import format_table

    names = list(dict.fromkeys(options.challenge or CHALLENGES))
    if unknown := set(names) - CHALLENGES.keys():
        raise InputError(f"no challenge is called {min(unknown)}; there is {', '.join(CHALLENGES)}")
    models = {source: load(source) for source in options.model or MODELS}
    rng = np.random.default_rng(options.seed)
    textures = make_textures(find_photographs(options.stills, "--stills"), TEXTURES, SIZE, rng)
    seeds = range(1000 * options.seed, 1000 * options.seed + options.scenes)
    severities = sum(len(CHALLENGES[name].severities) for name in names)
    points = []
    with show_progress("points") as progress:
        for point in run_stress(models, options.levels, names, seeds, jax.device_put(textures)):
            points.append(point)
            progress(len(points), severities * len(models) * len(options.levels))
    write_bytes(options.output, plot_stress(points), options.overwrite)
    rows = [point._asdict() for point in points]
    print(format_table(rows, options.csv), end="")
