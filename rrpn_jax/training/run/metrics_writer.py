"""A run's scalars and images, as JSON Lines and for TensorBoard.

A bucket cannot append, so files are rewritten. Each TensorBoard file holds the steps since
the checkpoint before it, which lets a resumed run drop exactly what it will repeat.
"""

import json
import tempfile
import time
from pathlib import Path

from etils import epath

from rrpn_jax.errors import InputError
from rrpn_jax.files import write_bytes
from rrpn_jax.image.frame import Frame
from rrpn_jax.training.distributed import processes

SCALARS = "metrics.jsonl"
EVENTS = "tensorboard"
_EVENTS_PREFIX = "events.out.tfevents."
_SECONDS_BETWEEN_WRITES = 5


class MetricsWriter:
    """Every process keeps the rows, and the first one writes them."""

    def __init__(self, directory: epath.Path, validation_metric: str = "psnr") -> None:
        self._validation_metric = validation_metric
        self._scalars, self._events = directory / SCALARS, directory / EVENTS
        try:
            lines = self._scalars.read_bytes().splitlines() if self._scalars.exists() else []
            self._rows: dict[int, dict[str, float]] = {
                row.pop("step"): row for row in map(json.loads, lines)
            }
        except (AttributeError, KeyError, ValueError) as error:
            raise InputError(f"{self._scalars}: cannot be read; rename it to continue") from error
        self._published, self._next_write = 0, 0.0

    def best_step(self) -> int | None:
        key = f"validation/{self._validation_metric}"
        scores = {step: row[key] for step, row in self._rows.items() if key in row}
        select = max if self._validation_metric == "psnr" else min
        return select(scores, key=scores.__getitem__, default=None)

    def rename_prefix(self, old: str, new: str) -> None:
        """Renames the scalars of the existing rows. The next write stores the change."""
        self._rows = {
            step: {name.replace(old, new, 1): value for name, value in row.items()}
            for step, row in self._rows.items()
        }

    def rewind(self, step: int) -> None:
        """Discards the rows and event files after `step`."""
        self._rows = {number: row for number, row in self._rows.items() if number <= step}
        self._published = step
        if processes.is_first():
            self._write_scalars()
            for file in self._events.iterdir() if self._events.exists() else []:
                last = file.name.removeprefix(_EVENTS_PREFIX)
                if last.isdecimal() and int(last) > step:
                    file.unlink()

    def add(self, step: int, scalars: dict[str, float]) -> None:
        self._rows[step] = self._rows.get(step, {}) | scalars
        if processes.is_first() and time.monotonic() > self._next_write:
            self._write_scalars()

    def publish(self, step: int, image: Frame) -> None:
        """Writes all up to `step`, with an image. Call it before that step's checkpoint."""
        from tensorboardX import SummaryWriter

        since, self._published = self._published, step
        if not processes.is_first():
            return
        self._write_scalars()
        with tempfile.TemporaryDirectory() as temporary_directory:
            with SummaryWriter(temporary_directory) as writer:
                for number in (number for number in self._rows if number > since):
                    for name, value in self._rows[number].items():
                        writer.add_scalar(name, value, number)
                writer.add_image("inputs_result_truth_flow_mask", image, step, dataformats="HWC")
            [written] = Path(temporary_directory).iterdir()
            self._events.mkdir(exist_ok=True)
            write_bytes(self._events / f"{_EVENTS_PREFIX}{step:010d}", written.read_bytes())

    def _write_scalars(self) -> None:
        lines = (json.dumps({"step": step, **row}) + "\n" for step, row in self._rows.items())
        write_bytes(self._scalars, "".join(lines).encode())
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
