"""Input file discovery, digests and atomic output."""

import contextlib
import hashlib
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rrpn_jax.errors import InputError

if TYPE_CHECKING:
    from etils import epath

type AnyPath = Path | epath.Path

TERMINATION_SIGNALS = [s for s in signal.Signals if s.name in ("SIGHUP", "SIGINT", "SIGTERM")]


def find_files(directory: Path, suffixes: frozenset[str]) -> list[Path]:
    """Files at any depth under `directory`, sorted. Hidden files and directories are skipped.

    Symlinked directories are followed. Each directory is visited once, by a path without
    symlinks if it has one, so cycles end and aliases add no duplicates.
    """
    files, roots, visited = list[Path](), [directory], set[Path]()
    for root in roots:
        for parent, directory_names, file_names in root.walk():
            if (real_parent := parent.resolve()) in visited:
                directory_names.clear()
                continue
            visited.add(real_parent)
            directory_names[:] = sorted(n for n in directory_names if not n.startswith("."))
            # Path.walk lists a symlink to a directory among the files.
            for path in sorted(parent / name for name in file_names if not name.startswith(".")):
                if path.is_dir():
                    roots.append(path)
                elif path.suffix.lower() in suffixes:
                    files.append(path)
    return sorted(files)


def digest_file(path: AnyPath) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_values(parts: Iterable[object]) -> str:
    """A short digest of plain values, in order."""
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]


def digest_source() -> str:
    """A short digest of this package's code."""
    return digest_values(map(digest_file, sorted(Path(__file__).parent.rglob("*.py"))))


def read_lines(path: Path) -> list[str]:
    """Returns the non-blank lines of a UTF-8 file, stripped of whitespace."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text") from error
    if any("\0" in line for line in lines):
        raise InputError(f"{path}: is not UTF-8 text")
    return [line.strip() for line in lines if line.strip()]


def is_local(path: AnyPath) -> bool:
    return "://" not in str(path)


def check_output(path: Path, overwrite: bool, source: Path | None = None) -> None:
    """Raises InputError if `path` is invalid, is `source`, or exists without `overwrite`."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: the directory {path.parent} does not exist")
    if not path.exists():
        return
    if source is not None and path.samefile(source):
        raise InputError(f"{path}: the output is the input; choose another name")
    if not path.is_file():
        raise InputError(f"{path}: exists and is not a file")
    if not overwrite:
        raise InputError(f"{path}: already exists; pass --overwrite to replace it")


def remove_temporary_files(directory: epath.Path) -> None:
    """Removes the temporary files of killed processes. No writer may be active."""
    for path in directory.iterdir():
        if path.name.startswith(".rrpn-") and path.suffix == ".partial" and not path.is_dir():
            path.unlink()


def write_bytes[P: (Path, epath.Path)](path: P, content: bytes, overwrite: bool = True) -> None:
    """Writes atomically. Object stores are already atomic; `overwrite` is ignored for them."""
    writer = write_atomically(path, overwrite) if is_local(path) else contextlib.nullcontext(path)
    with writer as target:
        target.write_bytes(content)


@contextlib.contextmanager
def write_atomically[P: (Path, epath.Path)](path: P, overwrite: bool = True) -> Iterator[P]:
    """Yields a temporary file, which is renamed to `path` only if the block succeeds.

    A symlink's target is written, and a replaced file keeps its mode and owner. With
    `overwrite=False`, a file that exists at `path` when the block ends raises InputError.
    """
    target = Path(os.path.realpath(path))
    temporary_path = _make_temporary_path(target)
    try:
        try:
            # The new content of a private file is private while it is written.
            temporary_path.touch(target.stat().st_mode | 0o600 if target.exists() else 0o666, False)
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror})") from error
        yield path.parent / temporary_path  # An absolute path, of the type of `path`.
        with defer_signals():
            if not overwrite:
                _create_exclusively(target)
            elif target.exists():
                _copy_permissions(target, temporary_path)
            temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def publish_files(sources: Mapping[Path, Path], previous: Iterable[Path]) -> None:
    """Moves `sources[path]` to each `path` and removes the `previous` files, with rollback.

    Any other file that exists at a `path` raises InputError. Symlinks and permissions are
    treated as in `write_atomically`.
    """
    backups: dict[Path, Path] = {}
    with defer_signals():
        with contextlib.ExitStack() as rollback:
            # Old files are renamed first, so even SIGKILL cannot leave a mix of old and new.
            for path in previous:
                target = path.resolve() if path in sources else path
                backups[target] = target.rename(_make_temporary_path(target))
                rollback.callback(backups[target].replace, target)
            for path, source in sources.items():
                _create_exclusively(target := path.resolve())
                rollback.callback(target.unlink)
                if target in backups:
                    _copy_permissions(backups[target], source)
                shutil.move(source, target)
            rollback.pop_all()
        for backup in backups.values():
            backup.unlink()


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Delivers termination signals after the block. Only the main thread can set handlers."""
    pending_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        signal_number: signal.signal(
            signal_number, lambda number, _: pending_signals.append(number)
        )
        for signal_number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(signal_number) is not None
    }
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        for pending_signal in pending_signals:
            signal.raise_signal(pending_signal)


def _create_exclusively(path: Path) -> None:
    # O_EXCL works on every file system; a hard link does not on FAT or many network mounts.
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise InputError(f"{path}: already exists; pass --overwrite to replace it") from None


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    # Only root may change a file's owner, and FAT has no modes.
    with contextlib.suppress(OSError):
        shutil.chown(target, status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):
        shutil.copymode(source, target)


@contextlib.contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Like `write_atomically`, for a directory. Only an empty directory is replaced."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path}: already exists; use a new directory")
    with create_temporary_directory(path.resolve()) as temporary_path:
        yield temporary_path
        if path.exists():
            _copy_permissions(path, temporary_path)
        try:
            temporary_path.replace(path.resolve())
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror})") from error


@contextlib.contextmanager
def create_temporary_directory(beside: Path) -> Iterator[Path]:
    temporary_path = _make_temporary_path(beside)
    try:
        temporary_path.mkdir()
    except OSError as error:
        raise InputError(f"{beside}: cannot be written ({error.strerror})") from error
    try:
        yield temporary_path
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".rrpn-{secrets.token_hex(6)}.partial")
