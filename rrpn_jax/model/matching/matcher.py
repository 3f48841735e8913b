"""Global matching: all-pairs correlation of learned descriptors."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Flow, Frames
from rrpn_jax.model.matching.geometry import compute_l1_norm, make_grid
from rrpn_jax.model.unet import Conv
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import get_size, space_to_depth
from rrpn_jax.ops.warp import warp

# Bounds the matcher's cost at any frame size. It must be a power of two.
MAX_MATCH_CELLS = 4096
DESCRIPTOR_WIDTH = 48
# Subtracted from a match's logit for each cell of displacement.
DISPLACEMENT_PENALTY = 0.1

Descriptors = Float[Array, "n y x 48"]
Scale = Float[Array, ""]
Reduction = tuple[Float[Array, "..."], Int[Array, "..."]]


class Matches(NamedTuple):
    """Axis 0 is the first frame's cells, then the last's. Motion is first to last, in cells."""

    motion: Float[Array, "2 n y x 2"]
    confidence: Float[Array, "2 n y x 1"]


class Matcher(nn.Module):
    dtype: str

    @nn.compact
    def __call__(self, frames: Frames) -> Descriptors:
        """A unit-length descriptor for each cell of 4x4 pixels."""

        def apply_conv(name: str, features: Array, width: int, stride: int = 1) -> Array:
            return nn.leaky_relu(Conv(width, self.dtype, stride=stride, name=name)(features), 0.1)

        self.param("log_scale", nn.initializers.zeros, ())
        features = apply_conv("stem", space_to_depth(4 * frames - 2), 24)
        features += apply_conv("encode_0", features, 24)
        features = apply_conv("down_1", features, 64, stride=2)
        for name in ("encode_1", "encode_2"):
            features += apply_conv(name, features, 64)
        head = nn.Dense(DESCRIPTOR_WIDTH, dtype=self.dtype, name="head")
        features = head(features).astype(jnp.float32)
        return features * jax.lax.rsqrt((features**2).sum(-1, keepdims=True) + 1e-6)

    def get_scale(self) -> Scale:
        """The inverse temperature of the softmax over matches."""
        return 15 * jnp.exp(self.get_variable("params", "log_scale"))


def compute_match_logits(
    queries: Float[Array, "n i 48"], keys: Descriptors, positions: Float[Array, "i 2"], scale: Scale
) -> Float[Array, "n i cells"]:
    """The logit, at most 0, that the query at each of `positions` matches each cell of `keys`."""
    similarity = jnp.einsum("nic,njc->nij", queries, jax.lax.collapse(keys, 1, 3))
    x, y = make_grid(get_size(keys)).reshape(-1, 2).T
    distance = jnp.abs(positions[:, :1] - x) + jnp.abs(positions[:, 1:] - y)
    return scale * (similarity - 1) - DISPLACEMENT_PENALTY * distance


def find_matches(first: Descriptors, last: Descriptors, scale: Scale) -> Matches:
    """Each cell's best match. Confidence is its probability times its cycle consistency."""
    first, last, scale = stop_training_gradient((first, last, scale))
    first_reduction, last_reduction = _reduce_correlation(first, last, scale)
    forward, forward_probability = _compute_soft_argmax(first, last, scale, *first_reduction)
    backward, backward_probability = _compute_soft_argmax(last, first, scale, *last_reduction)
    confidences = [
        forward_probability * _score_consistency(forward, backward),
        backward_probability * _score_consistency(backward, forward),
    ]
    return Matches(jnp.stack([forward, -backward]), jnp.stack(confidences))


def _reduce_correlation(first: Descriptors, last: Descriptors, scale: Scale) -> list[Reduction]:
    """The softmax denominator and the argmax of each row, and of each column, of the logits.

    The matrix is computed for one row of `first` at a time, so that it stays in the CPU's cache.
    """
    count, height, width, _ = first.shape

    def reduce_block(columns: Reduction, row: tuple[Array, ...]) -> tuple[Reduction, Reduction]:
        queries, positions, indices = row
        weights = materialise(jnp.exp(compute_match_logits(queries, last, positions, scale)))
        # Positive floats order as their bits do, and the index replaces the low mantissa bits.
        bits = jax.lax.bitcast_convert_type(weights, jnp.int32) & -MAX_MATCH_CELLS
        keys = jnp.maximum(columns[1], (bits | indices[:, None]).max(1))
        rows = weights.sum(2), (bits | jnp.arange(height * width)).max(2)
        return (columns[0] + weights.sum(1), keys), rows

    zeros = jnp.zeros((count, height * width), jnp.float32)
    indices = jnp.arange(height * width, dtype=jnp.int32).reshape(height, width)
    blocks = first.swapaxes(0, 1), make_grid((height, width)), indices
    columns, rows = jax.lax.scan(reduce_block, (zeros, zeros.astype(jnp.int32)), blocks)
    return [
        (
            total.reshape(count, height, width, 1),
            keys.reshape(count, height, width, 1) % MAX_MATCH_CELLS,
        )
        for total, keys in ([part.swapaxes(0, 1) for part in rows], columns)
    ]


def _compute_soft_argmax(
    queries: Descriptors, keys: Descriptors, scale: Scale, total: Array, argmax: Array
) -> tuple[Flow, Float[Array, "n y x 1"]]:
    """The expected displacement, and the probability, in the 3x3 window at each cell's argmax."""
    height, width = get_size(keys)
    dy, dx = jnp.indices((3, 3)).reshape(2, 9) - 1
    x, y = argmax % width + dx, argmax // width + dy
    take_cells = jax.vmap(lambda cells, index: cells.take(index, axis=0, mode="clip"))
    window = take_cells(jax.lax.collapse(keys, 1, 3), y * width + x)
    displacement = jnp.stack([x, y], axis=-1) - make_grid((height, width))[:, :, None]
    logits = scale * (jnp.einsum("nyxc,nyxkc->nyxk", queries, window) - 1)
    logits -= DISPLACEMENT_PENALTY * compute_l1_norm(displacement)[..., 0]
    logits = jnp.where((x >= 0) & (x < width) & (y >= 0) & (y < height), logits, -jnp.inf)
    probability = jnp.exp(logits).sum(-1, keepdims=True) / (total + 1e-30)
    return (jax.nn.softmax(logits)[..., None] * displacement).sum(-2), probability


def _score_consistency(forward: Flow, backward: Flow) -> Float[Array, "n y x 1"]:
    return 1 / (1 + compute_l1_norm(forward + warp(backward, jnp.round(forward))) ** 2)
