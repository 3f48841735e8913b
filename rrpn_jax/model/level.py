"""The model contract (`encode`, `match`, `step` and `render`), its state, and equation 1."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.policy import PyramidPolicy
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import Size, upsample_2x
from rrpn_jax.ops.warp import warp

Frames = Float[Array, "n h w 3"]
Flow = Float[Array, "n h w 2"]
Time = Float[Array, "n 1 1 1"]


class State(NamedTuple):
    """The recurrent state. Flows start at time t, and are in this level's pixels."""

    flow_to_first: Flow
    flow_to_last: Flow
    mask_logit: Float[Array, "n h w 1"]
    hidden: Float[Array, "n h w k"]


class LevelIndex(NamedTuple):
    """`number` is 0 at the finest of `levels`. One of its pixels spans `stride` frame pixels."""

    number: int
    levels: int
    stride: int = 1


def upsample(state: State, size: Size) -> State:
    """u(beta F) and u(M) in equations 2-4, with beta = 2."""
    scaled = State(2 * state.flow_to_first, 2 * state.flow_to_last, *state[2:])
    return State(*(upsample_2x(materialise(field), size) for field in scaled))


def compute_occlusion_mask(state: State, t: Time) -> Float[Array, "n h w 1"]:
    """The first frame's blend weight M, in [0, 1]. A logit of zero gives 1 - t."""
    first_weight = (1 - t) * jnp.exp(jnp.clip(state.mask_logit, -20, 20))
    return first_weight / (first_weight + t)


def warp_both(first: Frames, last: Frames, state: State) -> tuple[Frames, Frames]:
    return warp(first, state.flow_to_first), warp(last, state.flow_to_last)


def blend(first: Frames, last: Frames, t: Time, state: State) -> Frames:
    """Equation 1: the frame at time t, from both frames warped and weighted by the mask."""
    from_first, from_last = warp_both(first, last, state)
    mask = materialise(compute_occlusion_mask(state, t))
    return mask * from_first + (1 - mask) * from_last


class Level(PyramidPolicy, nn.Module):
    """A model. A subclass must define `step` or `__call__`; the other methods have defaults.

    Attributes:
        dtype: The networks' compute dtype. Parameters and flows are always float32.
        axis_name: The `pmap` axis over which batch statistics are reduced, if any.
    """

    dtype: str = "float32"
    axis_name: str | None = None

    hidden_channels: ClassVar[int] = 0

    def encode(self, frames: Frames) -> Any:
        """Runs once per frame, at full resolution. Returns any pytree of features."""
        return None

    def match(self, first_features: Any, last_features: Any) -> Any:
        """Runs once per pair, before the scan. Returns the `context` of every `step`."""
        return None

    def step(
        self,
        level_index: LevelIndex,
        first: Frames,
        last: Frames,
        t: Time,
        state: State,
        context: Any,
    ) -> State:
        """Equations 2-4: updates `state`, given the unwarped frames at this level's size."""
        return self(first, last, t, state)

    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> State:
        """`step` for a model that needs neither the level index nor a context."""
        raise NotImplementedError

    def render(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        """Runs once per output frame, on the frames and the state at full resolution."""
        return blend(first, last, t, state)

    @nn.nowrap
    def initial_state(self, frames: Frames) -> State:
        """Zero motion and no occlusion."""
        channel_counts = 2, 2, 1, self.hidden_channels
        return State(*(jnp.zeros((*frames.shape[:3], c), jnp.float32) for c in channel_counts))

    @nn.nowrap
    def is_refined(self) -> bool:
        """Whether `render` runs a submodule `refiner`, which can train in a separate stage."""
        return False

    @nn.nowrap
    def unrefined(self) -> "Level":
        """This model without its refiner."""
        return self

    @nn.nowrap
    def load_pretrained(self, files: Mapping[str, str]) -> dict[str, Any]:
        """The frozen variables, in the collection `pretrained`, that initialise a new run."""
        return {}


class BlendLevel(Level):
    """Frame blending: the baseline without motion estimation."""

    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> State:
        return state

    def render(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        return (1 - t) * first + t * last

    @nn.nowrap
    def default_levels(self, size: Size) -> int:
        return 1
