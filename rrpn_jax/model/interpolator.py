"""A level function with its weights: what users load and call."""

import dataclasses
import functools
import numbers
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Num

from rrpn_jax.errors import InputError
from rrpn_jax.flow.consistency import Flows, detect_occlusions
from rrpn_jax.limits import check_frame_size, check_levels
from rrpn_jax.model.bisection import create_frame_sampler
from rrpn_jax.model.frame_flow import compute_frame_flow
from rrpn_jax.model.level import Frames, Level
from rrpn_jax.model.pyramid import Params, Result, Variables, run_pyramid
from rrpn_jax.model.registry import WEIGHTLESS, parse_weightless_level
from rrpn_jax.model.storage.programs import DiskCachedJit
from rrpn_jax.model.storage.weights import find_weights, load_weights
from rrpn_jax.ops.dtypes import to_supported_dtype
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import get_size


def load(source: str | Path = "fast") -> "Interpolator":
    """Loads a preset by name, an exported `.safetensors` file or a training directory."""
    if level := parse_weightless_level(source):
        return Interpolator(level, {})
    level, variables = load_weights(find_weights(source, WEIGHTLESS))
    return Interpolator(level, variables.pop("params"), variables)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Interpolator:
    """A trained model. It is a pytree, so it can be passed to `jit`.

    Attributes:
        buffers: The Flax collections that no gradient trains, such as batch statistics.
    """

    level: Level = dataclasses.field(metadata={"static": True})
    params: Params = dataclasses.field(repr=False)
    buffers: Variables = dataclasses.field(default_factory=dict, repr=False)

    @property
    def variables(self) -> Variables:
        return {"params": self.params, **self.buffers}

    def unrefined(self) -> Self:
        """The same model without its refinement network, if it has one."""
        return dataclasses.replace(self, level=self.level.unrefined())

    def apply(
        self,
        params: Params,
        first: Frames,
        last: Frames,
        t: Float[ArrayLike, "#n"] = 0.5,
        levels: int | None = None,
    ) -> Result:
        """The frame at `t` and every level's outputs; pure, with exact gradients.

        Takes batches of float frames in [0, 1], and one time or a time for each sample.
        """
        _check_pair(first, last)
        first, last, t = map(to_supported_dtype, (first, last, t))
        if first.ndim != 4 or not jnp.issubdtype(first.dtype, jnp.floating):
            raise InputError(
                f"apply takes float frames (N, H, W, 3), not {first.dtype} {first.shape}"
            )
        _check_times(t, len(first))
        if levels is None:
            levels = self.level.default_levels(get_size(first))
        check_levels(levels)
        first, last = (jnp.asarray(frames, jnp.float32) for frames in (first, last))
        if not self.level.any_time:
            first = _require_midpoint(first, t)
        variables = {"params": params, **self.buffers}
        return run_pyramid(self.level, variables, first, last, t, levels)[0]

    def interpolate[AnyFrames: (np.ndarray, Array)](
        self, first: AnyFrames, last: AnyFrames, t: float = 0.5, levels: int | None = None
    ) -> AnyFrames:
        """The frame at time `t` between `first` (0) and `last` (1).

        Takes RGB frames, HWC or NHWC, as uint8, uint16 or floats in [0, 1], in NumPy or JAX
        arrays, and returns the same kind. `levels=None` chooses the depth from the frame size.
        """
        check_arguments(first, last, levels)
        if not _is_real(t) or np.ndim(t) or not 0 <= t <= 1:
            raise InputError(f"t must be one number from 0 to 1, not {t!r}")
        if t in (0, 1) or not len(first):
            return (last if t else first).copy()
        at = functools.partial(compute_frame, self, levels=levels)
        frame = create_frame_sampler(self.level, at, *map(to_supported_dtype, (first, last)))(t)
        return np.array(frame, first.dtype) if isinstance(first, np.ndarray) else frame

    def flow[AnyFrames: (np.ndarray, Array)](
        self, first: AnyFrames, last: AnyFrames, levels: int | None = None
    ) -> Flows[AnyFrames]:
        """Optical flow both ways, and occlusions, between frames such as `interpolate` takes."""
        there, back = self.forward_flow(first, last, levels), self.forward_flow(last, first, levels)
        hidden = (
            _match_array_type(first, detect_occlusions(*pair))
            for pair in ((there, back), (back, there))
        )
        return Flows(there, back, *hidden)

    def forward_flow[AnyFrames: (np.ndarray, Array)](
        self, first: AnyFrames, last: AnyFrames, levels: int | None = None
    ) -> AnyFrames:
        """`flow(first, last).forward`, in half the time."""
        check_arguments(first, last, levels)
        pair = map(to_supported_dtype, (first, last))
        return _match_array_type(first, _forward_flow(self, *pair, levels=levels))

    def memory_needed[AnyFrames: (np.ndarray, Array)](
        self, frames: AnyFrames, levels: int | None = None
    ) -> int:
        """Compiles `interpolate` for frames like these, and gives its bytes on each device."""
        frames = to_supported_dtype(frames)
        return get_peak_bytes(
            compute_frame.compile(self, frames, frames, np.float32(0), levels=levels)
        )


def get_peak_bytes(program: jax.stages.Compiled) -> int:
    """A program's arguments, results and temporaries on each device, by XLA's own plan."""
    plan: Any = program.memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return held + plan.temp_size_in_bytes


@DiskCachedJit
def compute_frame(
    model: Interpolator,
    first: Num[Array, "*n h w 3"],
    last: Num[Array, "*n h w 3"],
    t: Float[Array, ""],
    levels: int | None,
) -> Num[Array, "*n h w 3"]:
    """`interpolate` at a time that the level knows, with no check and no wait for the device."""
    frame = model.apply(
        model.params, _normalise_frames(first), _normalise_frames(last), t, levels
    ).frame.clip(0, 1)
    if jnp.issubdtype(first.dtype, jnp.integer):
        frame = jnp.round(frame * jnp.iinfo(first.dtype).max)
    return frame.astype(first.dtype).reshape(first.shape)


@DiskCachedJit
def _forward_flow(
    model: Interpolator,
    first: Num[Array, "*n h w 3"],
    last: Num[Array, "*n h w 3"],
    levels: int | None,
) -> Float[Array, "*n h w 2"]:
    pair = _normalise_frames(first), _normalise_frames(last)
    levels = levels or model.level.default_levels(get_size(pair[0]))
    return compute_frame_flow(model.level, model.variables, *pair, levels).reshape(
        *first.shape[:-1], 2
    )


def _normalise_frames(frames: Num[Array, "*n h w 3"]) -> Frames:
    peak = jnp.iinfo(frames.dtype).max if jnp.issubdtype(frames.dtype, jnp.integer) else 1
    return materialise(frames.reshape(-1, *frames.shape[-3:]).astype(jnp.float32) / peak)


def _match_array_type[AnyFrames: (np.ndarray, Array)](frames: AnyFrames, result: Any) -> AnyFrames:
    return np.array(result) if isinstance(frames, np.ndarray) else result


def _require_midpoint(frames: Frames, t: Float[ArrayLike, "#n"]) -> Frames:
    """Raises InputError unless `t` is 0.5. Where `t` is traced, such frames become NaN."""
    if not isinstance(t, jax.core.Tracer) and np.any(np.asarray(t) != 0.5):
        raise InputError("this model's apply knows only t = 0.5; interpolate reaches other times")
    return jnp.where(jnp.reshape(jnp.asarray(t), (-1, 1, 1, 1)) == 0.5, frames, jnp.nan)


def _is_real(value: object) -> bool:
    if isinstance(value, np.ndarray | jax.Array):
        return any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.integer, jnp.floating))
    return isinstance(value, numbers.Real)


def _check_times(t: Any, batch_size: int) -> None:
    values = t if isinstance(t, list | tuple) else [t]
    if not all(map(_is_real, values)) or sum(map(np.size, values)) not in (1, batch_size):
        raise InputError(f"t must be one number, or one for each of {batch_size} samples: {t!r}")


def check_arguments[AnyFrames: (np.ndarray, Array)](
    first: AnyFrames, last: AnyFrames, levels: int | None
) -> None:
    _check_pair(first, last)
    _check_values(first, last)
    if levels is not None:
        check_levels(levels)


def _check_pair(first: np.ndarray | Array, last: np.ndarray | Array) -> None:
    if not all(isinstance(frames, np.ndarray | jax.Array) for frames in (first, last)):
        raise InputError("frames must be NumPy or JAX arrays; convert them with numpy.asarray")
    if (first.shape, first.dtype) != (last.shape, last.dtype):
        raise InputError(
            f"the frames differ: {first.dtype} {first.shape} and {last.dtype} {last.shape}"
        )
    if first.ndim not in (3, 4) or first.shape[-1] != 3:
        raise InputError(f"frames must be RGB, (H, W, 3) or (N, H, W, 3), not {first.shape}")
    check_frame_size(*first.shape[-3:-1])


def _check_values(first: np.ndarray | Array, last: np.ndarray | Array) -> None:
    if first.dtype.type in (np.uint8, np.uint16):
        return
    if not jnp.issubdtype(first.dtype, jnp.floating):
        raise InputError(f"frames must be uint8, uint16 or floats, not {first.dtype}")
    for frames in (first, last):
        known = frames.size and not isinstance(frames, jax.core.Tracer)
        # The slack admits a resize's overshoot, but not frames in [0, 255] or [-1, 1].
        if known and not -0.25 <= frames.min() <= frames.max() <= 1.25:
            raise InputError(
                f"float frames must lie in [0, 1], not [{frames.min():g}, {frames.max():g}]"
            )
