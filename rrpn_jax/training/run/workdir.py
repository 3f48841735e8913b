"""A training directory, local or in a bucket: its record, metrics, checkpoints and weights."""

import contextlib
import errno
import json
from collections.abc import Iterator
from pathlib import Path

import filelock
from etils import epath

from rrpn_jax.errors import InputError
from rrpn_jax.files import is_local, remove_temporary_files, write_bytes
from rrpn_jax.image.frame import Frame
from rrpn_jax.model.interpolator import Interpolator
from rrpn_jax.model.storage.weights import TRAINING_WEIGHTS, save_weights
from rrpn_jax.training.distributed import processes
from rrpn_jax.training.run.checkpoints import Checkpoints
from rrpn_jax.training.run.metrics_writer import EVENTS, SCALARS, MetricsWriter
from rrpn_jax.training.run.record import Record, continue_record, describe_start, read_record
from rrpn_jax.training.step import TrainState
from rrpn_jax.training.trainer import Trainer

RECORD = "run.json"
CHECKPOINTS = "checkpoints"
BEST_WEIGHTS = "best.safetensors"
LEASE_SECONDS = 60.0


class Workdir:
    """Every process must make the same calls."""

    def __init__(self, path: epath.Path, record: Record) -> None:
        self.path, self._record = path, record
        self.metrics = MetricsWriter(path, record["config"]["validation"]["metric"])
        self.checkpoints = Checkpoints(path / CHECKPOINTS)

    def begin(self, step: int, trainer: Trainer) -> None:
        """Records that training continues from `step`."""
        self._record["starts"].append(describe_start(step, trainer.mesh))
        if processes.is_first():
            write_bytes(self.path / RECORD, (json.dumps(self._record, indent=2) + "\n").encode())
            remove_temporary_files(self.path)
        self.metrics.rewind(step)

    def save(self, step: int, state: TrainState, model: Interpolator, image: Frame) -> None:
        # The checkpoint is written last, so that the other files are never older than it.
        self.metrics.publish(step, image)
        names = [TRAINING_WEIGHTS, *[BEST_WEIGHTS] * (step == self.metrics.best_step())]
        for name in names if processes.is_first() else []:
            save_weights(self.path / name, model.level, model.variables)
        self.checkpoints.save(step, state, self.metrics.best_step())


@contextlib.contextmanager
def open_workdir(directory: str | Path, record: Record) -> Iterator[Workdir]:
    """Opens a new directory, or one that the same run left."""
    path = epath.Path(directory)
    path = path.resolve() if is_local(path) else path
    with (
        _lock_directory(path)
        if is_local(path) and processes.is_first()
        else contextlib.nullcontext()
    ):
        if (path / RECORD).exists():
            if stored := read_saved_run(path):
                record = continue_record(path, stored, record)
        elif found := _find_nonempty(
            path, TRAINING_WEIGHTS, BEST_WEIGHTS, SCALARS, EVENTS, CHECKPOINTS
        ):
            raise InputError(f"{path}: holds {found[0]}, but no {RECORD}; use a new directory")
        processes.wait_for_all("directory checked")
        workdir = Workdir(path, record)
        with contextlib.closing(workdir.checkpoints):
            yield workdir


def read_saved_run(directory: str | Path | epath.Path) -> Record | None:
    """The record in `directory`. A run that saved no state is ignored."""
    path = epath.Path(directory)
    stored = read_record(path / RECORD) if (path / RECORD).exists() else None
    return stored if stored and _find_nonempty(path, TRAINING_WEIGHTS, CHECKPOINTS) else None


def _find_nonempty(directory: epath.Path, *names: str) -> list[str]:
    """Those of `names` that are files, or non-empty directories."""
    present = (path for name in names if (path := directory / name).exists())
    return [path.name for path in present if not path.is_dir() or any(path.iterdir())]


@contextlib.contextmanager
def _lock_directory(path: epath.Path) -> Iterator[None]:
    """The lock does not outlive the process, however that ends."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquire_lock(Path(path))
    except filelock.Timeout:
        raise InputError(f"{path}: another run is using this directory") from None
    with lock:
        yield


def _acquire_lock(directory: Path) -> filelock.AcquireReturnProxy:
    try:
        return filelock.FileLock(directory / ".lock", fallback_to_soft=False).acquire(timeout=0)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    # Without flock, as on some Lustre and NFS mounts, a lease expires when its heartbeat stops.
    lease = filelock.SoftFileLease(directory / ".lease", lease_duration=LEASE_SECONDS)
    return lease.acquire(timeout=1.5 * LEASE_SECONDS)
