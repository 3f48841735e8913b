"""Progress and log lines, on standard error."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

# The interval between progress lines when standard error is not a terminal.
_LOG_INTERVAL_SECONDS = 10


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # While a bar is live, rich replaces sys.stderr so that lines appear above it.
        print(record.getMessage(), file=sys.stderr)


@contextlib.contextmanager
def show_progress(unit: str, quiet: bool = False) -> Iterator[Callable[[int, int | None], None]]:
    """Prints the package's log, and yields a callback `update(completed, total)`.

    `quiet` prints only errors, for all processes of a distributed run except process 0.
    """
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        unit,
        progress.TimeElapsedColumn(),
        "elapsed,",
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True, quiet=quiet),
        transient=True,
        redirect_stdout=False,
    )
    task, last_log_time = bar.add_task("", total=None), time.monotonic()

    def update(completed: int, total: int | None) -> None:
        nonlocal last_log_time
        bar.update(task, completed=completed, total=total)
        if not bar.console.is_terminal and time.monotonic() > last_log_time + _LOG_INTERVAL_SECONDS:
            bar.console.print(bar.get_renderable())
            last_log_time = time.monotonic()

    log, handler = logging.getLogger("rrpn_jax"), _StderrHandler()
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        with bar if bar.console.is_terminal else contextlib.nullcontext():
            yield update
    finally:
        log.removeHandler(handler)
        log.propagate = True
