"""The mesh and the sharding of each array. The batch is split over every device."""

import logging
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int
from ml_collections import ConfigDict

from rrpn_jax.errors import InputError
from rrpn_jax.training.config import get_batch_size

log = logging.getLogger(__name__)

BATCH = PartitionSpec(("replicas", "shards"))
# Splitting a smaller array costs more in messages than it saves in memory.
MIN_SHARDED_SIZE = 1024


def make_mesh(config: ConfigDict) -> Mesh:
    batch = get_batch_size(config)
    microbatch, available = config.microbatch or batch, jax.device_count()
    if batch % microbatch:
        raise InputError(f"config.microbatch: {microbatch} does not divide a batch of {batch}")
    is_single_process = jax.process_count() == 1
    usable = (
        max(n for n in range(1, available + 1) if microbatch % n == 0)
        if is_single_process
        else available
    )
    count, shards = config.mesh.devices or usable, config.mesh.shards
    if count > available or (count < available and not is_single_process):
        raise InputError(f"config.mesh.devices is {count}, but there are {available} devices")
    if microbatch % count:
        raise InputError(f"{microbatch} samples at a time cannot be split over {count} devices")
    if count % shards:
        raise InputError(f"config.mesh.shards: {shards} does not divide {count} devices")
    if count < available and not config.mesh.devices:
        log.warning("%d samples at a time fill only %d of %d devices", microbatch, count, available)
    return Mesh(np.reshape(jax.devices()[:count], (-1, shards)), ("replicas", "shards"))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_sample(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, BATCH)


def split_state(mesh: Mesh, state: Any) -> Any:
    """A sharding for each array: split along the last axis that the mesh's `shards` divide."""
    shards = mesh.shape["shards"]

    def get_sharding(array: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [axis for axis, length in enumerate(array.shape) if length % shards == 0]
        if shards == 1 or array.size < MIN_SHARDED_SIZE or not axes:
            return replicated(mesh)
        return NamedSharding(mesh, PartitionSpec(*[None] * axes[-1], "shards"))

    return jax.tree.map(get_sharding, state)


def local_rows(mesh: Mesh, size: int) -> Int[np.ndarray, " rows"]:
    """The rows of a batch that lie on this process's devices."""
    blocks = by_sample(mesh).addressable_devices_indices_map((size,)).values()
    return np.sort(np.concatenate([np.arange(size, dtype=np.int32)[block] for block in blocks]))


def spread(tree: Any, shardings: Any) -> Any:
    """Shards arrays of which every process has a full copy."""

    def put_array(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(array.shape, sharding, np.array(array).__getitem__)

    return jax.tree.map(put_array, tree, shardings)


def collect(mesh: Mesh, tree: Any) -> Any:
    """Unsharded copies on the host. Every process must call this."""
    if not all(array.is_fully_addressable for array in jax.tree.leaves(tree)):
        tree = jax.jit(_identity, out_shardings=replicated(mesh))(tree)
    return jax.tree.map(np.array, tree)


def _identity(tree: Any) -> Any:
    return tree
