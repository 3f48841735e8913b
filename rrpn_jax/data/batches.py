"""Training examples, built on the device. Each depends only on the key and its row index."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, UInt8

from rrpn_jax.data.augment import relight, relight_with_target_noise, reorient
from rrpn_jax.data.example import Example
from rrpn_jax.data.synthetic.hard_layers import generate_hard_scene
from rrpn_jax.data.synthetic.scenes import Textures, generate_scene


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The `data` section of a config (see `configs/base.py`), and the level's `any_time`."""

    prepared: str
    clips: str
    stills: str
    crop: int
    real_per_batch: int
    scenes_per_batch: int
    max_speed: float
    augmentation: str
    pool_triplets: int
    pool_textures: int
    pool_steps: int
    workers: int
    pan_share: float = 0.0
    cartoon_share: float = 0.0
    any_time: bool = True
    scene_style: str = "layers"

    @property
    def batch_size(self) -> int:
        return self.real_per_batch + self.scenes_per_batch

    @property
    def real_rows(self) -> Bool[np.ndarray, " batch"]:
        """Real examples are spread evenly among the scenes, so that devices get equal work."""
        counts = np.arange(self.batch_size + 1) * self.real_per_batch // self.batch_size
        return np.diff(counts) > 0


class HostBatch(NamedTuple):
    """What the host supplies for some rows of a batch. A generated row's crops are zero."""

    rows: Int[Array, " n"]
    triplets: UInt8[Array, "n 3 crop crop 3"] | None
    times: Float[Array, " n"] | None


def make_examples(
    settings: DataSettings, host_batch: HostBatch, textures: Textures | None, key: Key[Array, ""]
) -> Example:
    """The examples of one of the equal blocks of rows that a batch is split into."""
    rows, triplets, times = host_batch
    source_keys, light_keys = jax.vmap(
        lambda row: jax.random.split(jax.random.fold_in(key, row)), out_axes=1
    )(rows)
    is_full = settings.augmentation == "full"
    is_hard = settings.scene_style == "hard"
    generate = generate_hard_scene if is_hard else generate_scene
    augment_colour = relight_with_target_noise if is_hard else relight

    def normalise(
        key: Key[Array, ""], triplet: UInt8[Array, "3 h w 3"], t: Float[Array, ""]
    ) -> Example:
        first, middle, last = triplet.astype(jnp.float32) / 255
        unknown = jnp.zeros((*first.shape[:2], 2))
        end_motions = jnp.stack([unknown, unknown]) if is_hard else None
        example = Example(first, middle, last, t, unknown, jnp.array(False), end_motions)
        return reorient(key, example, is_full)

    def make_scene(key: Key[Array, ""]) -> Example:
        assert textures is not None
        return generate(key, textures, settings.crop, settings.max_speed, settings.any_time)

    scenes = jax.vmap(make_scene)
    if triplets is None or times is None:
        examples = scenes(source_keys)
    else:
        examples = jax.vmap(normalise)(source_keys, triplets, times)
        if settings.scenes_per_batch:
            generated = ~settings.real_rows
            capacity = generated.reshape(-1, len(rows)).sum(axis=1).max()
            [indices] = jnp.nonzero(
                jnp.asarray(generated)[rows], size=capacity, fill_value=len(rows)
            )
            examples = jax.tree.map(
                lambda field, scene: field.at[indices].set(scene, mode="drop"),
                examples,
                scenes(source_keys[indices]),
            )
    return jax.vmap(augment_colour)(light_keys, examples) if is_full else examples
