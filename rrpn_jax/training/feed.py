"""Each step's batch, on the mesh. It depends on the seed and the step, and on nothing else."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, Int, Key, UInt32
from ml_collections import ConfigDict

from rrpn_jax.data.batches import DataSettings, HostBatch, make_examples
from rrpn_jax.data.sources import Sources
from rrpn_jax.data.synthetic.scenes import Textures
from rrpn_jax.model.interpolator import Interpolator
from rrpn_jax.training.distributed import sharding
from rrpn_jax.training.step import Batch
from rrpn_jax.training.teacher import apply_teacher, load_teacher
from rrpn_jax.training.trainer import DETERMINISTIC_OPTIONS


class _BatchSettings(NamedTuple):
    data: DataSettings
    levels: int
    random_depth_share: float
    mesh: Mesh


def iterate_batches(
    config: ConfigDict, sources: Sources, mesh: Mesh, steps: range
) -> Generator[Batch]:
    data = sources.settings
    settings = _BatchSettings(data, config.levels, config.random_depth_share, mesh)
    rows = sharding.local_rows(mesh, data.batch_size)
    real = data.real_rows[rows]
    ranks = (np.cumsum(data.real_rows) - 1)[rows[real]].tolist()
    replicate = functools.partial(sharding.spread, shardings=sharding.replicated(mesh))
    by_sample = functools.partial(jax.make_array_from_process_local_data, sharding.by_sample(mesh))
    teacher = load_teacher(config.teacher, data.any_time) if config.teacher else None
    teacher = jax.tree.map(replicate, teacher)
    make_batch = _jit_make_batch(config.deterministic)

    def pad_rows(values: np.ndarray) -> np.ndarray:
        all_rows = np.zeros((len(rows), *values.shape[1:]), values.dtype)
        all_rows[real] = values
        return all_rows

    with (
        contextlib.closing(sources.crops(steps, ranks)) as crops,
        contextlib.closing(sources.textures(steps, replicate)) as textures,
    ):
        for step in steps:
            supplied = (
                map(pad_rows, next(crops)) if data.real_per_batch else itertools.repeat(None, 2)
            )
            host_batch = HostBatch(*jax.tree.map(by_sample, (rows, *supplied)))
            pool = next(textures) if data.scenes_per_batch else None
            yield make_batch(settings, host_batch, pool, teacher, np.uint32(config.seed), step)


@functools.cache
def _jit_make_batch(deterministic: bool) -> Callable[..., Batch]:
    """The teacher's convolutions need the same compiler options as the step's."""
    options = DETERMINISTIC_OPTIONS if deterministic else None
    return jax.jit(_make_batch, static_argnames="settings", compiler_options=options)


def _make_batch(
    settings: _BatchSettings,
    host_batch: HostBatch,
    textures: Textures | None,
    teacher: Interpolator | None,
    seed: UInt32[ArrayLike, ""],
    step: Int[ArrayLike, ""],
) -> Batch:
    def make(
        host_batch: HostBatch,
        textures: Textures | None,
        teacher: Interpolator | None,
        key: Key[Array, ""],
    ) -> Batch:
        example_key, depth_key = jax.random.split(key)
        draws = jax.random.uniform(depth_key, (2, settings.data.batch_size))
        selector, fraction = draws[:, host_batch.rows]
        any_depth = 1 + (fraction * settings.levels).astype(jnp.int32)
        depths = jnp.where(selector < settings.random_depth_share, any_depth, settings.levels)
        examples = make_examples(settings.data, host_batch, textures, example_key)
        seeds = jax.random.bits(jax.random.fold_in(key, 2), (settings.data.batch_size,))
        examples = apply_teacher(teacher, examples) if teacher else examples
        return Batch(examples, depths, seeds[host_batch.rows])

    inputs = (sharding.BATCH, PartitionSpec(), PartitionSpec(), PartitionSpec())
    on_each_device = jax.shard_map(
        make, mesh=settings.mesh, in_specs=inputs, out_specs=sharding.BATCH, check_vma=False
    )
    key = jax.random.fold_in(jax.random.key(seed), step)
    return on_each_device(host_batch, textures, teacher, key)
