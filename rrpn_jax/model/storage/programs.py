"""Compiled programs that are cached on disk, so that a later process neither traces nor compiles.

JAX's own cache is keyed by the traced program, and tracing a pyramid alone takes seconds.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_source, digest_values, write_bytes
from rrpn_jax.ops.convolve import get_compiler_options

MAX_PROGRAMS = 64
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Read on import, so that the digest matches the loaded code even if files change later.
_SOURCE = digest_source()


class DiskCachedJit:
    """Like `jax.jit` for a function of a model and arrays, whose keyword arguments are static."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._jitted = jax.jit(self._call_flattened, static_argnums=0)

    def __call__(self, model: Any, *arrays: Any, **static: Any) -> Any:
        leaves, signature = _flatten(model, arrays, static)
        if jax.config.values["jax_disable_jit"] or not all(map(_is_on_default_device, leaves)):
            return self._jitted(signature, leaves)
        return self.compile(model, *arrays, **static)(leaves)

    def compile(self, model: Any, *arrays: Any, **static: Any) -> jax.stages.Compiled:
        leaves, signature = _flatten(model, arrays, static)
        types = tuple((leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves)
        # The source digest does not cover models from other packages.
        is_builtin = type(model.level).__module__.startswith("rrpn_jax.")
        return _load_or_compile(
            self, signature, types, repr(sorted(jax.config.values.items())), is_builtin
        )

    def _call_flattened(self, signature: tuple, leaves: list[Any]) -> Any:
        structure, static = signature
        return self._function(*structure.unflatten(leaves), **dict(static))


def _flatten(model: Any, arrays: tuple, static: dict[str, Any]) -> tuple[list[Any], tuple]:
    leaves, structure = jax.tree.flatten((model, *arrays))
    return leaves, (structure, tuple(static.items()))


def _is_on_default_device(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return True
    is_concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    # An array on a mesh has another type, even where the mesh is this one device.
    return (
        is_concrete
        and not jax.typeof(leaf).sharding.mesh.size
        and leaf.devices() == {jax.local_devices()[0]}
    )


@functools.lru_cache(MAX_PROGRAMS)
def _load_or_compile(
    cached_jit: DiskCachedJit, signature: tuple, types: tuple, config: str, is_builtin: bool
) -> jax.stages.Compiled:
    device, directory = jax.local_devices()[0], _get_cache_directory() if is_builtin else None
    key = digest_values(
        [cached_jit._function.__name__, signature, types, config, *_describe_environment(device)]
    )
    if directory:
        # A missing or corrupt entry is recompiled, whatever exception it raises.
        with contextlib.suppress(Exception):
            code, inputs, outputs = pickle.loads(_read_entry(directory / f"{key}.program"))
            return serialize_executable.deserialize_and_load(
                code, inputs, outputs, execution_devices=[device]
            )
    shapes = [jax.ShapeDtypeStruct(*one) for one in types]
    program = cached_jit._jitted.lower(signature, shapes).compile(
        get_compiler_options(device.platform)
    )
    if directory:
        # A cache that cannot be written costs time, and nothing else.
        with contextlib.suppress(OSError, InputError):
            _store(
                directory / f"{key}.program", pickle.dumps(serialize_executable.serialize(program))
            )
    return program


def _get_cache_directory() -> Path | None:
    """None where `RRPN_CACHE` is empty, or the user has chosen JAX's cache instead."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rrpn-jax").expanduser()
    chosen = os.environ.get("RRPN_CACHE", usual)
    return Path(chosen) if chosen and not jax.config.values["jax_compilation_cache_dir"] else None


def _describe_environment(device: Any) -> list[object]:
    """The rest of the cache key. Hosts with different CPUs may use one home directory."""
    libraries = jax.__version__, jaxlib.__version__, flax.__version__, _SOURCE
    processor = platform.node(), np.show_config("dicts")["SIMD Extensions"], os.cpu_count()
    backend = device.device_kind, device.client.platform_version, os.environ.get("XLA_FLAGS")
    return [libraries, processor, backend]


def _compute_checksum(path: Path, content: bytes) -> bytes:
    """Covers the file name, so that an intact entry under another key is rejected too."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _read_entry(path: Path) -> bytes:
    entry = path.read_bytes()
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _compute_checksum(path, content):
        raise ValueError(f"{path}: checksum mismatch")
    return content


def _store(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_bytes(path, _compute_checksum(path, content) + content)
    by_age = sorted(path.parent.glob("*.program"), key=lambda entry: entry.stat().st_mtime)
    for old in by_age[:-MAX_PROGRAMS]:
        old.unlink()
