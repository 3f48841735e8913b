"""Prints per-device memory and communication by device count, at a fixed per-device batch.

It compiles for virtual CPU devices, and runs nothing. Overrides are KEY=VALUE.
"""

import argparse
import collections
import re

import jax
from common import print_header, print_row

from rrpn_jax.files import digest_values
from rrpn_jax.model.interpolator import get_peak_bytes
from rrpn_jax.training.config import load_config
from rrpn_jax.training.distributed.collectives import find_collectives
from rrpn_jax.training.dry_run import count_step_flops
from rrpn_jax.training.schedule import JOINT
from rrpn_jax.training.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--devices", type=int, nargs="+", default=[2, 64])
    parser.add_argument("--batch", type=int, default=8, help="samples on each device")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", max(options.devices))

    columns = ["devices", "GFLOP", "MiB held", "bytes all-reduced", "bytes otherwise sent"]
    print_header([*columns, "digest of array shapes"])
    for count in options.devices:
        config = load_config(options.config, dict(pair.split("=", 1) for pair in options.overrides))
        config.mesh.devices = count
        config.data.real_per_batch, config.data.scenes_per_batch = 0, count * options.batch
        trainer = Trainer(config)
        program = trainer.trace_step(JOINT).lower().compile()
        sent = collections.Counter[bool]()
        for collective in find_collectives(program):
            sent[collective.kind == "all-reduce"] += collective.bytes
        shapes = sorted(set(re.findall(r"= \w+(\[[\d,]*\])", program.as_text())))
        costs = count_step_flops(trainer, JOINT) / 1e9, get_peak_bytes(program) / 2**20
        print_row([count, *costs, sent[True], sent[False], digest_values(shapes)[:8]])


if __name__ == "__main__":
    main()
