"""Orbax checkpoints that are written in the background and checked when they are read."""

import contextlib
import enum
import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, UInt32
from orbax.checkpoint import checkpoint_managers

from rrpn_jax.errors import InputError
from rrpn_jax.training.distributed import processes, sharding
from rrpn_jax.training.step import TrainState

log = logging.getLogger(__name__)

_KEEP_LATEST = checkpoint_managers.LatestN(3)
# TensorStore raises ValueError for every failure, with a status code as the message's prefix.
_STATUS_CODE = re.compile(r"([A-Z_]{4,}): ")
_CORRUPTION_CODES = ("DATA_LOSS", "NOT_FOUND", "OUT_OF_RANGE", "FAILED_PRECONDITION")
_ERRNO_OTHER_THAN_ENOENT = re.compile(r"(os_error_code='|OS error )(?!2\b)\d")


class _Status(enum.IntEnum):
    INTACT = 0
    CORRUPT = 1
    READ_ERROR = 2


class Checkpoints:
    """Every process must make the same calls."""

    def __init__(self, directory: epath.Path) -> None:
        self._directory = directory
        self._retention = checkpoint_managers.AnyPreservationPolicy([_KEEP_LATEST])
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._retention,
            cleanup_tmp_directories=True,
            save_root_metadata=False,
        )
        self._handler = ocp.StandardCheckpointHandler()
        with self._translate_write_errors():
            self._manager = ocp.CheckpointManager(
                directory, options=options, item_handlers=self._handler
            )

    def save(self, step: int, state: TrainState, best_step: int | None) -> None:
        """Asynchronous: raises the previous save's error. Retains the checkpoint `best_step`."""
        keep_best = checkpoint_managers.CustomSteps([best_step] if best_step else [])
        self._retention.policies = [_KEEP_LATEST, keep_best]
        stored = _select_arrays(state)
        with self._translate_write_errors():
            self._manager.save(
                step, args=ocp.args.StandardSave(stored), force=True,
                custom_metadata={"checksum": int(_compute_checksum(stored))},
            )  # fmt: skip

    def restore(self, like: TrainState) -> tuple[int, TrainState | None]:
        """The newest intact checkpoint, sharded as `like`. Newer corrupt ones are quarantined."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        step_lists = processes.gather_from_all(np.array([len(steps), sum(steps)]))
        if (step_lists != step_lists[0]).any():
            raise InputError(f"{self._directory}: the processes list different checkpoints")
        for index, step in enumerate(steps):
            if stored := self._read_on_all_processes(step, _select_arrays(like)):
                self._quarantine(steps[:index])
                shardings = jax.tree.map(lambda array: array.sharding, _select_arrays(like))
                return step, like._replace(**sharding.spread(stored, shardings))
        if steps:
            raise InputError(
                f"{self._directory}: no checkpoint can be read; train in a new directory"
            )
        return 0, None

    def close(self) -> None:
        with self._translate_write_errors():
            self._manager.close()

    def _read_on_all_processes(self, step: int, like: dict[str, Any]) -> dict[str, Any] | None:
        """None only if every process finds the checkpoint corrupt."""
        stored, status, cause = None, _Status.INTACT, ""
        try:
            stored = self._read(step, like)
        # Orbax wraps errors of every type in a bare Exception.
        except Exception as error:
            root: BaseException = error
            while root.__cause__:
                root = root.__cause__
            status = _Status.CORRUPT if _is_corruption(root) else _Status.READ_ERROR
            cause = f"{type(root).__name__}: {root!s:.200}"
        statuses = processes.gather_from_all(np.array([status])).ravel()
        if (statuses == _Status.CORRUPT).all():
            log.warning("checkpoint %d is corrupt: %s", step, cause)
        elif statuses.any():
            raise InputError(
                f"{self._directory / str(step)}: process {statuses.argmax()} cannot read it; no "
                f"checkpoint was moved, so retry ({cause or 'see the error of that process'})"
            )
        return stored

    def _read(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        """Reads into host memory without a barrier, so one process can fail alone."""
        expected = (self._manager.metadata(step).custom_metadata or {}).get("checksum")
        target = jax.tree.map(lambda array: np.empty(array.shape, array.dtype), like)
        stored = self._handler.restore(
            self._directory / str(step) / "default", args=ocp.args.StandardRestore(target)
        )
        if jax.tree.map(np.shape, stored) != jax.tree.map(np.shape, target):
            raise ValueError("its array shapes differ from the model's")
        # Format 1 has no checksum.
        if expected not in (None, actual := int(_compute_checksum(stored))):
            raise ValueError(f"its checksum is {actual}, expected {expected}")
        return stored

    def _quarantine(self, steps: Sequence[int]) -> None:
        if not steps:
            return
        processes.wait_for_all("before quarantine")
        for step in steps if processes.is_first() else []:
            target = self._directory.parent / f"damaged-{step}-{secrets.token_hex(3)}"
            (self._directory / str(step)).rename(target)
            log.warning("moved checkpoint %d to %s", step, target)
        processes.wait_for_all("after quarantine")
        self._manager.reload()

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        # TensorStore reports a full disk as a ValueError.
        except (OSError, ValueError) as error:
            cause = str(error).partition(" [")[0]
            raise InputError(
                f"{self._directory}: cannot save a checkpoint; earlier ones are retained ({cause})"
            ) from error


def _is_corruption(error: BaseException) -> bool:
    """Whether `error` reports missing or invalid content, and not a failure of the storage."""
    if status_code := _STATUS_CODE.match(str(error)):
        is_os_failure = _ERRNO_OTHER_THAN_ENOENT.search(str(error))
        return status_code[1] in _CORRUPTION_CODES and not is_os_failure
    # Orbax parses its JSON metadata without validation, hence the last three.
    return isinstance(error, FileNotFoundError | ValueError | LookupError | AssertionError)


def _select_arrays(state: TrainState) -> dict[str, Any]:
    return {name: value for name, value in state._asdict().items() if jax.tree.leaves(value)}


@jax.jit
def _compute_checksum(stored: dict[str, Any]) -> UInt32[Array, ""]:
    """The sum of all 32-bit words: exact in any order, and so on any mesh."""
    return jnp.stack([array.view(jnp.uint32).sum() for array in jax.tree.leaves(stored)]).sum()
