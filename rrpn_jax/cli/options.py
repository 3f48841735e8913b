"""Options used by several commands."""

import argparse
import runpy
from pathlib import Path

from rrpn_jax.errors import InputError
from rrpn_jax.limits import MAX_LEVELS, check_levels


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default="fast",
        help="a preset, an exported .safetensors file or a training directory (default: fast)",
    )
    parser.add_argument(
        "--levels",
        type=parse_depth,
        help=f"the pyramid's depth, 1 to {MAX_LEVELS} (default: from the frame size)",
    )


def add_unrefined_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unrefined", action="store_true", help="disable the model's refinement network"
    )


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--starts",
        type=parse_integers,
        help="in each video, score the triplets that start at these frames, such as 10,30,50 "
        "(default: 0,2,4,...)",
    )
    parser.add_argument(
        "--split", help="a dataset split, such as validation or extreme (default: test splits)"
    )
    parser.add_argument(
        "--min-motion",
        type=float,
        default=0.0,
        metavar="PIXELS",
        help="score only triplets in which 5%% of the pixels move at least this far",
    )


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file first, to register a model",
    )


def run_plugin(path: Path) -> None:
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{path}: no such Python file")
    runpy.run_path(str(path))


def parse_overrides(arguments: list[str]) -> dict[str, str]:
    """The values of `--config.KEY=VALUE` arguments, by key."""
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        key, equals, text = argument.partition("=")
        value = text if equals else next(remaining, None)
        if not key.startswith("--config.") or value is None:
            raise InputError(f"{argument}: expected an override, such as --config.steps=60")
        overrides[key.removeprefix("--config.")] = value
    return overrides


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def parse_integers(text: str) -> tuple[int, ...]:
    numbers = tuple(sorted(set(map(int, text.split(",")))))
    if numbers[0] < 0:
        raise ValueError(text)
    return numbers


def parse_depth(text: str) -> int:
    try:
        check_levels(int(text))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be an integer from 1 to {MAX_LEVELS}, not {text}"
        ) from None
    return int(text)


def depths(text: str) -> list[int | None]:
    if text == "auto":
        return [None]
    spans = [part.partition("-") for part in text.split(",")]
    selected = {
        n for low, _, high in spans for n in range(parse_depth(low), parse_depth(high or low) + 1)
    }
    if not selected:
        raise ValueError(text)
    return [*sorted(selected)]
