"""Train a model, or resume its training."""

import argparse
from typing import TYPE_CHECKING

from rrpn_jax.cli.options import parse_overrides
from rrpn_jax.errors import InputError

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, help="a preset, such as fast, paper or smoke, or a .py file"
    )
    parser.add_argument("--workdir", help="the directory or gs:// path for checkpoints and logs")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="compile the config with no data, and print its costs",
    )
    group = parser.add_argument_group("several processes")
    group.add_argument(
        "--distributed", action="store_true", help="detect the cluster from Slurm or Cloud TPU"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or the address of process 0")
    group.add_argument("--processes", type=int, help="with --coordinator, the process count")
    group.add_argument("--process-id", type=int, help="with --coordinator, this process's index")
    parser.epilog = "Override any value with --config.KEY=VALUE, such as --config.steps=60."


def _print_costs(config: "ConfigDict") -> None:
    from rrpn_jax.training.dry_run import dry_run

    costs = dry_run(config)
    print(f"parameters: {costs.parameters / 1e6:.2f}M")
    if costs.refinement_parameters:
        print(f"of which refinement: {costs.refinement_parameters / 1e6:.2f}M")
    print(f"devices: {costs.devices}")
    print(f"FLOPs per step, each device: {costs.flops / 1e9:,.2f}G")
    print(f"memory, each device: {costs.memory / 2**20:,.1f} MiB")
    if costs.exchanged:
        print(f"collectives, each device: {costs.exchanged / 2**20:,.1f} MiB")


def run(options: argparse.Namespace) -> None:
    if not options.workdir and not options.dry_run:
        raise InputError("--workdir is needed, unless this is a --dry-run")
    cluster = options.coordinator, options.processes, options.process_id
    if cluster != (None,) * 3 and (None in cluster or not 0 <= cluster[2] < cluster[1]):
        raise InputError("give --coordinator, --processes N and a --process-id below N together")

    from rrpn_jax.training.config import check_config, load_config
    from rrpn_jax.training.distributed import processes
    from rrpn_jax.training.run.workdir import read_saved_run
    from rrpn_jax.training.unused_keys import check_keys_are_used

    overrides = parse_overrides(options.overrides)
    # Before the config runs, which may ask JAX for its devices.
    if options.distributed or options.coordinator:
        processes.join(*cluster)
    config = load_config(options.config, overrides)
    check_config(config)
    stored = read_saved_run(options.workdir) if options.workdir else None
    check_keys_are_used([(config, stored)], overrides)

    if options.dry_run:
        _print_costs(config)
        return

    from rrpn_jax.cli.progress import show_progress
    from rrpn_jax.training.loop import train

    with show_progress("steps", quiet=not processes.is_first()) as progress:
        train(config, options.workdir, progress)
    if processes.is_first():
        print(f"training is complete in {options.workdir}")
