"""Tensors from safetensors and `torch.save` files, without torch and without running their code."""

import collections
import pickle
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors

from rrpn_jax.errors import InputError

_DTYPES = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "LongStorage": "<i8",
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class _Tensor(NamedTuple):
    """A view of a storage, which is a (dtype, key) pair. Offset and strides count elements."""

    storage: tuple[str, str]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _DataUnpickler(pickle.Unpickler):
    """Builds dictionaries and `_Tensor` records. A file that names anything else is refused."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *fields: _Tensor(*fields[:4])
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return _DTYPES[name]
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not plain data")

    def persistent_load(self, pid: Any) -> tuple[str, str]:
        return pid[1], pid[2]


def read_tensors(path: Path, names: Sequence[str], network: str) -> dict[str, np.ndarray]:
    """The named tensors as float32. `network` is what the file should hold, for messages."""
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy") as file:
                _check_names(path, names, file.keys(), network)
                return {name: file.get_tensor(name).astype(np.float32) for name in names}
        tensors, read_storage = (_open_zip if zipfile.is_zipfile(path) else _open_legacy)(path)
        _check_names(path, names, tensors, network)
        return {name: _view(tensors[name], read_storage) for name in names}
    except InputError:
        raise
    except (
        safetensors.SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile,
        AttributeError, EOFError, LookupError, TypeError, ValueError,
    ) as error:  # fmt: skip
        raise InputError(f"{path}: not a readable file of weights ({error})") from error


def _check_names(path: Path, expected: Sequence[str], present: Any, network: str) -> None:
    if missing := [name for name in expected if name not in present]:
        raise InputError(f"{path}: not the weights of {network}, as it has no {missing[0]}")


def _unpickle(file: IO[bytes]) -> Any:
    return _DataUnpickler(file, encoding="latin1").load()


def _open_zip(path: Path) -> tuple[dict[str, _Tensor], Callable[[str], bytes]]:
    [directory] = zipfile.Path(path).iterdir()
    with (directory / "data.pkl").open("rb") as file:
        return _unpickle(file), lambda key: (directory / "data" / key).read_bytes()


def _open_legacy(path: Path) -> tuple[dict[str, _Tensor], Callable[[str], bytes]]:
    """The format before torch 1.6: five pickles, then each storage behind its element count."""
    with path.open("rb") as file:
        if _unpickle(file) != _LEGACY_MAGIC:
            raise ValueError("torch did not write it")
        _protocol, _platform, tensors, keys = (_unpickle(file) for _ in range(4))
        dtypes = {key: dtype for (dtype, key), *_ in tensors.values()}
        places = {}
        for key in keys:
            length = int.from_bytes(file.read(8), "little") * np.dtype(dtypes[key]).itemsize
            places[key] = slice(file.tell(), file.seek(length, 1))
    return tensors, lambda key: np.memmap(path, mode="r")[places[key]].tobytes()


def _view(tensor: _Tensor, read_storage: Callable[[str], bytes]) -> np.ndarray:
    dtype, content = np.dtype(tensor.storage[0]), read_storage(tensor.storage[1])
    if dtype.kind != "f":
        raise ValueError("its weights are not floats")
    strides = [dtype.itemsize * stride for stride in tensor.strides]
    view = np.ndarray(tensor.shape, dtype, content, dtype.itemsize * tensor.offset, strides)
    return view.astype(np.float32)
