"""Step statistics: means for the log, time spent waiting for data, and skipped steps."""

import collections
import logging
import time
from collections.abc import Iterator

import jax
import numpy as np

from rrpn_jax.errors import InputError
from rrpn_jax.training.step import Metrics

log = logging.getLogger(__name__)

# A run stops at this many skipped steps among the last `SKIP_WINDOW`.
MAX_SKIPPED = 10
SKIP_WINDOW = 100


class Monitor:
    def __init__(self) -> None:
        self._pending: collections.deque[tuple[int, Metrics]] = collections.deque()
        self._skipped: collections.deque[int] = collections.deque(maxlen=MAX_SKIPPED)
        self._seen: list[dict[str, np.ndarray]] = []
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self._waited = time.perf_counter(), 0.0

    def fetch[Item](self, batches: Iterator[Item]) -> Item:
        """The next batch. The wait counts as time without data."""
        start = time.perf_counter()
        batch = next(batches)
        self._waited += time.perf_counter() - start
        return batch

    def watch(self, step: int, metrics: Metrics) -> None:
        """Reads the step before this one, so that the devices always have work queued."""
        self._pending.append((step, metrics))
        while len(self._pending) > 1:
            self._read()

    def summary(self) -> dict[str, float]:
        """The means since the last summary, which leave out skipped steps."""
        while self._pending:
            self._read()
        seen, self._seen = self._seen, []
        applied = [metrics for metrics in seen if not metrics["skipped"]]
        seconds = time.perf_counter() - self._since
        return {name: float(np.mean([m[name] for m in applied])) for name in seen[0] if applied} | {
            "skipped": len(seen) - len(applied),
            "steps_per_second": len(seen) / seconds,
            "data_wait_share": self._waited / seconds,
        }

    def _read(self) -> None:
        step, metrics = jax.device_get(self._pending.popleft())
        self._seen.append(metrics)
        if not metrics["skipped"]:
            return
        causes = [name for name in ("loss", "gradient_norm") if not np.isfinite(metrics[name])]
        cause = f"its {causes[0].replace('_', ' ') if causes else 'update'} is not finite"
        self._skipped.append(step)
        if len(self._skipped) == MAX_SKIPPED and step - self._skipped[0] < SKIP_WINDOW:
            raise InputError(
                f"stopped at step {step}: {cause}, and {MAX_SKIPPED} steps from {self._skipped[0]} "
                "on were skipped. Checkpoints are retained; lower config.optimiser.learning_rate"
            )
        log.warning("skipped step %d: %s", step, cause)
