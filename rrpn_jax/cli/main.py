"""The `rrpn` command. Each subcommand imports its heavy libraries only when it runs."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import rrpn_jax
from rrpn_jax.cli import (
    demo,
    evaluate,
    export,
    flow,
    interpolate,
    levels,
    prepare,
    stress,
    sweep,
    train,
)
from rrpn_jax.cli.allocator import configure_allocator
from rrpn_jax.cli.options import add_plugin_option, run_plugin
from rrpn_jax.errors import InputError
from rrpn_jax.files import TERMINATION_SIGNALS

_TRAIN_EXTRA_MODULES = {
    "gcsfs",
    "grain",
    "matplotlib",
    "ml_collections",
    "orbax",
    "tensorflow_datasets",
    "tensorboardX",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="rrpn", description=rrpn_jax.__doc__)
    parser.add_argument("--version", action="version", version=rrpn_jax.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (
        demo,
        interpolate,
        flow,
        evaluate,
        levels,
        prepare,
        train,
        sweep,
        stress,
        export,
    ):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if module is not prepare:
            add_plugin_option(command)
        command.set_defaults(run=module.run)
    options, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments and "config" not in options:
        parser.error(f"unrecognised arguments: {' '.join(unknown_arguments)}")
    options.overrides = unknown_arguments
    try:
        for plugin in getattr(options, "plugin", []):
            run_plugin(plugin)
        options.run(options)
    except (InputError, OSError) as error:
        print(f"rrpn: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except ImportError as error:
        # fsspec wraps the ImportError for gcsfs in its own.
        module_name = error.name or getattr(error.__cause__, "name", None) or ""
        if module_name.partition(".")[0] not in _TRAIN_EXTRA_MODULES:
            raise
        print(
            f"rrpn: this command requires {module_name}, from the train extra; "
            "run pip install '.[train]' in a clone of the repository, on Python 3.14",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        print("rrpn: interrupted", file=sys.stderr)
        return 130
    return 0


def _reserve_standard_descriptors() -> None:
    """Opens the null device on closed standard streams.

    An output file would otherwise get descriptor 2 and receive C libraries' messages, and
    `print(file=None)` would write Python's to standard output.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin, sys.stderr = sys.stdin or os.fdopen(0), sys.stderr or os.fdopen(2, "w")


def entry_point() -> NoReturn:
    _reserve_standard_descriptors()
    # Termination then unwinds as Ctrl-C does, and removes temporary files. A signal that the
    # parent ignores, as nohup does SIGHUP, stays ignored.
    for signal_number in TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    configure_allocator()
    # Imports and tracing allocate many long-lived objects, so frequent collections free nothing.
    gc.set_threshold(50_000)
    sys.exit(main())
