"""Multi-process initialisation, barriers, all-gather and coordinated shutdown."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from rrpn_jax.training.distributed import sharding

# After this long without a heartbeat from a process, the others exit.
TIMEOUT_SECONDS = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def join(coordinator: str | None, count: int | None, number: int | None) -> None:
    """Joins the other processes. With no coordinator, JAX asks Slurm or Cloud TPU for them."""
    # The preemption service would replace the SIGTERM handler of `stop_requests`.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator, count, number,
        cluster_detection_method="deactivate" if coordinator else None,
        coordinator_bind_address=coordinator if is_loopback(coordinator) else None,
        heartbeat_timeout_seconds=TIMEOUT_SECONDS,
        shutdown_timeout_seconds=TIMEOUT_SECONDS,
    )  # fmt: skip


def is_loopback(address: str | None) -> bool:
    return (address or "").startswith(("localhost:", "127.0.0.1:"))


def is_first() -> bool:
    """Whether this is the process that writes the run's small files."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def gather_from_all(values: np.ndarray) -> np.ndarray:
    """Every process's `values`, stacked along a new first axis."""
    return multihost_utils.process_allgather(values)


def sum_over_all(values: np.ndarray) -> np.ndarray:
    return gather_from_all(values).sum(axis=0)


@contextlib.contextmanager
def stop_requests(mesh: Mesh) -> Iterator[Callable[[], jax.Array]]:
    """Defers SIGTERM and SIGINT. Yields a function: whether any process has received one."""
    received: list[int] = []

    def record_signal(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    def vote() -> jax.Array:
        flags = np.full(len(mesh.local_devices), bool(received))
        return _any(jax.make_array_from_process_local_data(sharding.by_sample(mesh), flags))

    # Python lets only its main thread handle signals.
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, record_signal) for number in numbers}
    try:
        yield vote
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


_any = jax.jit(jnp.any)
