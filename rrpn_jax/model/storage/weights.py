"""Weights files: safetensors, with the architecture, format version and SHA-256 as metadata."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from rrpn_jax.errors import InputError
from rrpn_jax.files import write_bytes
from rrpn_jax.model.level import Level
from rrpn_jax.model.pyramid import Variables, init_variables
from rrpn_jax.model.registry import build_level, describe_level
from rrpn_jax.model.storage.migrations import migrate_description, migrate_tensors

FORMAT_VERSION = 2
# One entry, because safetensors orders several at random and equal weights should be equal files.
METADATA_KEY = "rrpn_jax"
PRESET_DIRECTORY = Path(__file__).parents[2] / "weights"
# A training directory stores its latest weights under this name.
TRAINING_WEIGHTS = "weights.safetensors"
_MAX_HEADER_BYTES = 10_000_000


def find_weights(source: str | Path, other_presets: Iterable[str] = ()) -> epath.Path:
    """The file behind a preset's name, a training directory or a file's path."""
    presets = {path.stem: path for path in sorted(PRESET_DIRECTORY.glob("*.safetensors"))}
    if isinstance(source, str) and source in presets:
        return epath.Path(presets[source])
    path = epath.Path(source)
    if path.is_dir():
        if not (path / TRAINING_WEIGHTS).exists():
            raise InputError(f"{path}: not a training directory, or it has no checkpoint yet")
        return path / TRAINING_WEIGHTS
    if not path.exists():
        names = ", ".join([*presets, *other_presets])
        raise InputError(f"{source}: no such file, directory or preset ({names})")
    return path


def save_weights(
    path: Path | epath.Path, level: Level, variables: Variables, dtype: str = "float32"
) -> None:
    """Stores the parameters as `dtype`. The rest stay float32: a small variance needs it."""
    header = {"format_version": FORMAT_VERSION, "model": describe_level(level)}
    tensors = {
        name: np.array(array, dtype if name.startswith("params/") else "float32", order="C")
        for name, array in flatten_dict(variables, sep="/").items()
    }
    metadata = {METADATA_KEY: json.dumps(header | {"sha256": compute_digest(header, tensors)})}
    write_bytes(epath.Path(path), safetensors.numpy.save(tensors, metadata))


def load_weights(path: Path | epath.Path) -> tuple[Level, Variables]:
    try:
        header = _read_header(path)
        if header["format_version"] > FORMAT_VERSION:
            raise InputError("its format is newer than this release; upgrade rrpn-jax")
        level = build_level(migrate_description(header["model"]))
        raw_tensors = safetensors.numpy.load(path.read_bytes())
        tensors = migrate_tensors(header["format_version"], raw_tensors)
        tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        # Tracing the model takes half a second, and the tests do it for the presets.
        is_valid = Path(str(path)).parent == PRESET_DIRECTORY or _shapes_match(tensors, level)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not an rrpn-jax weights file, or a damaged one") from error
    if not is_valid:
        raise InputError(f"{path}: its tensors do not fit the architecture that it names")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise InputError(f"{path}: its tensors hold NaN or infinity")
    # Files written by 0.5.0 and earlier have no digest.
    if "sha256" in header and header.pop("sha256") != compute_digest(header, raw_tensors):
        raise InputError(f"{path}: the file is corrupt; its content does not match its SHA-256")
    return level, {"params": {}, **jax.device_put(unflatten_dict(tensors, sep="/"))}


def compute_digest(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    """The SHA-256 of `header` and of each tensor's name, dtype, shape and bytes, in name order."""
    layout = {name: (tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _shapes_match(tensors: dict[str, np.ndarray], level: Level) -> bool:
    expected = jax.eval_shape(lambda: init_variables(level, jax.random.key(0)))
    return jax.tree.map(np.shape, tensors) == jax.tree.map(
        np.shape, flatten_dict(expected, sep="/")
    )


def _read_header(path: Path | epath.Path) -> dict[str, Any]:
    # The library exposes the metadata of local files only.
    with path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
        return json.loads(json.loads(file.read(length))["__metadata__"][METADATA_KEY])
