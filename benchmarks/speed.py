"""Prints every speed target versus its measured figure. A full run takes about 30 minutes."""

import argparse
import importlib
from pathlib import Path

from rrpn_jax.cli.allocator import configure_allocator

PARTS = ("warp", "model", "video", "training", "commands")
GPU_TARGETS = {
    "warp on a GPU": "2x `grid_sample`, or 80% of the copy bandwidth",
    "`fast` on a GPU": "2x compiled 16-bit RIFE, and 500 frames per second",
    "`rrpn interpolate` on a GPU": "within 1.15x of the slower component",
    "a step of `paper` on a GPU": "2x eager PyTorch",
}


def main() -> None:
    # PyTorch gains from this as much as JAX does. It must run before either starts threads.
    configure_allocator()
    import peers
    from common import DEMO_CLIP, Row, print_header, print_row

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "video", type=Path, nargs="?", default=DEMO_CLIP, help="the source of frames"
    )
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--runtimes", choices=peers.RUNTIMES, nargs="+", default=peers.RUNTIMES)
    options = parser.parse_args()
    peers.RUNTIMES = tuple(options.runtimes)
    print_header(Row._fields, peers.VERSION)
    for part in options.only:
        for row in importlib.import_module(f"speed_{part}").run_benchmark(options.video):
            print_row(row)
    for metric, target in () if peers.ON_GPU else GPU_TARGETS.items():
        print_row(Row(metric, target=target))


if __name__ == "__main__":
    main()
