"""Random parameters for all layers of a scene, from one call to the PRNG."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key


class LayerSampler:
    """Each draw consumes columns of one uniform table, so results depend on the order of draws.

    Separate `jax.random` calls would each add a generator to the compiled step.
    """

    def __init__(self, key: Key[Array, ""], column_count: int, layer_count: int) -> None:
        shape = column_count, layer_count
        self._columns = iter(jax.random.uniform(key, shape, minval=1e-4, maxval=1 - 1e-4))

    def draw_uniform(
        self, low: float = 0, high: float = 1, count: int = 1
    ) -> Float[Array, "layers count"]:
        return low + (high - low) * jnp.stack([next(self._columns) for _ in range(count)], axis=-1)

    def draw_log_uniform(
        self, low: float, high: float, count: int = 1
    ) -> Float[Array, "layers count"]:
        return low * (high / low) ** self.draw_uniform(count=count)

    def draw_bernoulli(self, probability: float | Array) -> Bool[Array, "layers 1"]:
        return self.draw_uniform() < probability

    def draw_direction(self, axis_aligned_probability: float) -> Float[Array, "layers 2"]:
        """Unit vectors."""
        turns = self.draw_uniform()
        is_axis_aligned = self.draw_bernoulli(axis_aligned_probability)
        angle = 2 * jnp.pi * jnp.where(is_axis_aligned, jnp.floor(4 * turns) / 4, turns)
        return jnp.concatenate([jnp.cos(angle), jnp.sin(angle)], axis=-1)
