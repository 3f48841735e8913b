"""Write a training directory's newest weights to one file."""

import argparse
from pathlib import Path

from rrpn_jax.cli.options import add_overwrite_option
from rrpn_jax.errors import InputError
from rrpn_jax.files import check_output, is_local, write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a training directory")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .safetensors file")
    parser.add_argument("--half", action="store_true", help="store float16, for half the size")
    add_overwrite_option(parser)


def run(options: argparse.Namespace) -> None:
    if options.output.suffix != ".safetensors":
        raise InputError(f"{options.output}: unknown extension; use .safetensors")

    from rrpn_jax.model.storage.weights import find_weights, load_weights, save_weights

    source = find_weights(options.source)
    check_output(options.output, options.overwrite, Path(source) if is_local(source) else None)
    with write_atomically(options.output, options.overwrite) as temporary_path:
        save_weights(
            temporary_path, *load_weights(source), "float16" if options.half else "float32"
        )
    print(f"wrote {options.output}")
