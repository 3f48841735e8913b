"""The options of `evaluate` and `sweep` for the frame gap and the perceptual metrics."""

import argparse

from rrpn_jax.errors import InputError

# A triplet's reader buffers `gap + 1` decoded frames.
MAX_GAP = 64
# The option that names each metric's weights file.
_WEIGHTS_OPTIONS = {"lpips": "vgg", "resnet": "resnet"}


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gap",
        type=parse_gap,
        metavar="N",
        help="in videos, the last frame of a triplet is N frames after the first (default: 2)",
    )
    group = parser.add_argument_group("perceptual metrics")
    group.add_argument(
        "--perceptual",
        type=parse_metric_names,
        nargs="?",
        const=tuple(_WEIGHTS_OPTIONS),
        default=(),
        metavar="lpips,resnet",
        help="also score these distances, or both without a value; downloads their networks",
    )
    group.add_argument("--vgg", metavar="FILE", help="VGG16's weights for lpips, not downloaded")
    group.add_argument("--resnet", metavar="FILE", help="ResNet-18's weights, not downloaded")


def get_perceptual_files(options: argparse.Namespace) -> dict[str, str]:
    """The weights file of each requested metric. An empty path selects the hub's file."""
    for name, option in _WEIGHTS_OPTIONS.items():
        if getattr(options, option) and name not in options.perceptual:
            raise InputError(f"--{option} has no effect without --perceptual {name}")
    return {name: getattr(options, _WEIGHTS_OPTIONS[name]) or "" for name in options.perceptual}


def parse_metric_names(text: str) -> tuple[str, ...]:
    names = set(text.split(","))
    if not names <= _WEIGHTS_OPTIONS.keys():
        raise argparse.ArgumentTypeError(f"must be lpips, resnet or lpips,resnet, not {text}")
    return tuple(sorted(names))


def parse_gap(text: str) -> int:
    if not text.isdecimal() or int(text) not in range(2, MAX_GAP + 1, 2):
        raise argparse.ArgumentTypeError(f"must be an even integer from 2 to {MAX_GAP}, not {text}")
    return int(text)
