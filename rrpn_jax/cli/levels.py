"""Draw each pyramid level's flows, mask and frame for two images."""

import argparse
from pathlib import Path

from rrpn_jax.cli.options import add_model_options, add_overwrite_option
from rrpn_jax.errors import InputError
from rrpn_jax.files import check_output, write_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, help="an image")
    parser.add_argument("last", type=Path, help="the image after it")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .png file")
    add_model_options(parser)
    add_overwrite_option(parser)


def run(options: argparse.Namespace) -> None:
    if options.output.suffix.lower() != ".png":
        raise InputError(f"{options.output}: unknown extension; use .png")

    import jax

    from rrpn_jax.experiments.plots import plot_levels
    from rrpn_jax.image.files import read_image_pair
    from rrpn_jax.model.interpolator import load

    first, last = (image[None] / 255 for image in read_image_pair(options.first, options.last))
    for source in (options.first, options.last):
        check_output(options.output, options.overwrite, source)
    model = load(options.model).unrefined()
    result = model.apply(model.params, first, last, 0.5, options.levels)
    write_bytes(options.output, plot_levels(jax.device_get(result)), options.overwrite)
    print(f"wrote {options.output}")
