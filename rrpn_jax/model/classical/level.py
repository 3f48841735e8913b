"""Lucas-Kanade and Horn-Schunck as level functions. They have settings, but no weights.

Both estimate one motion from first to last through each pixel at time t. At t = 0 that is the
classical flow of the first frame.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.errors import InputError
from rrpn_jax.limits import check_integer
from rrpn_jax.model.features import lucas_kanade
from rrpn_jax.model.features.lucas_kanade import Moments
from rrpn_jax.model.level import Flow, Frames, Level, State, Time, warp_both
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.median import filter_median_3x3
from rrpn_jax.ops.resample import (
    add_wide_blurs,
    blur_3x3,
    downsample_2x,
    get_size,
    shift_image,
    upsample_2x,
)
from rrpn_jax.ops.warp import compute_in_bounds_mask

# The robust penalty is Charbonnier's: quadratic below these, and linear above.
BRIGHTNESS_SCALE = 0.003
SLOPE_SCALE = 0.05
# Brightness is taken as linear in the motion, which holds for about this many pixels.
MAX_STEP = 1.5

Plane = Float[Array, "n h w 1"]


class ClassicalLevel(Level):
    """Warps, linearises the brightness and solves, `warps` times at each level.

    Attributes:
        robust: The Charbonnier penalty instead of L2, by reweighting at each warp.
        median: Takes the motion's median over 3x3 pixels after each warp.
    """

    warps: int = 4
    robust: bool = True
    median: bool = True

    finds_flow_at_ends: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_integer("warps", self.warps, 1, 100)
        super().__post_init__()

    def solve(self, moments: Moments, motion: Flow) -> Flow:
        """The change to `motion`, from each pixel's moments of the frames warped by it."""
        raise NotImplementedError

    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> State:
        def along(motion: Flow) -> State:
            return state._replace(flow_to_first=-t * motion, flow_to_last=(1 - t) * motion)

        def improve(_: int, motion: Flow) -> Flow:
            current = along(motion)
            moments = lucas_kanade.compute_moments(
                *map(materialise, warp_both(first, last, current))
            )
            weight = compute_in_bounds_mask(current.flow_to_first) * compute_in_bounds_mask(
                current.flow_to_last
            )
            if self.robust:
                weight *= _charbonnier_weight(moments[5], BRIGHTNESS_SCALE)
            motion += self.solve(materialise(weight) * moments, motion).clip(-MAX_STEP, MAX_STEP)
            return filter_median_3x3(motion) if self.median else motion

        found = along(
            jax.lax.fori_loop(0, self.warps, improve, state.flow_to_last - state.flow_to_first)
        )
        # What has left one frame is taken from the other.
        seen = compute_in_bounds_mask(found.flow_to_first) - compute_in_bounds_mask(
            found.flow_to_last
        )
        return found._replace(mask_logit=8 * seen)


class LucasKanadeLevel(ClassicalLevel):
    """The motion that best fits a window round each pixel.

    Attributes:
        window: The passes of a [1, 2, 1] blur, at half size, that make the window's core.
        tail: The weight of each of three wider rings, which fill in where the core sees nothing.
    """

    window: int = 6
    tail: float = 0.05

    def __post_init__(self) -> None:
        check_integer("window", self.window, 0, 100)
        if not 0 <= self.tail <= 1:
            raise InputError(f"tail must lie from 0 to 1, not {self.tail}")
        super().__post_init__()

    def solve(self, moments: Moments, motion: Flow) -> Flow:
        # Each pixel was warped by its own motion, so they are brought to a common one to be summed.
        planes = jax.lax.collapse(lucas_kanade.shift_moments(moments, -motion), 0, 2)
        coarse = jax.lax.fori_loop(0, self.window, lambda _, x: blur_3x3(x), downsample_2x(planes))
        window = upsample_2x(add_wide_blurs(coarse, self.tail, 3), get_size(motion)).reshape(
            moments.shape
        )
        return lucas_kanade.solve_motion(lucas_kanade.shift_moments(window, motion), 1e-8)


class HornSchunckLevel(ClassicalLevel):
    """Minimises the brightness constancy error plus a global smoothness term.

    Attributes:
        alpha: The square root of the smoothness term's weight, for brightness in [0, 1].
        sweeps: Jacobi iterations for each warp.
    """

    warps: int = 6
    alpha: float = 0.02
    sweeps: int = 20

    def __post_init__(self) -> None:
        check_integer("sweeps", self.sweeps, 1, 10_000)
        if not 1e-3 <= self.alpha <= 1e3:
            raise InputError(f"alpha must lie from 0.001 to 1000, not {self.alpha}")
        super().__post_init__()

    def solve(self, moments: Moments, motion: Flow) -> Flow:
        sides = ((1, 0), (-1, 0), (0, 1), (0, -1))
        slopes = [other - motion for other in shift_image(motion, sides)]
        links = [
            _charbonnier_weight(slope[..., :1] ** 2 + slope[..., 1:] ** 2, SLOPE_SCALE)
            if self.robust
            else jnp.ones_like(moments[0])
            for slope in slopes
        ]
        total = materialise(sum(links))
        links = [materialise(link / total) for link in links]
        moments = materialise(lucas_kanade.shift_moments(moments, -motion))

        def sweep(_: int, estimates: tuple[Flow, Flow]) -> tuple[Flow, Flow]:
            before, now = estimates
            terms = [link * side for link, side in zip(links, shift_image(now, sides), strict=True)]
            mean = sum(terms[1:], terms[0])
            # One pixel's solve, damped towards its neighbours, is Horn and Schunck's update.
            step = lucas_kanade.solve_motion(
                lucas_kanade.shift_moments(moments, mean), self.alpha**2 * total
            )
            # Overshooting from two sweeps ago converges as over-relaxation does, yet in parallel.
            return now, before + 1.7 * (mean + step - before)

        return jax.lax.fori_loop(0, self.sweeps, sweep, (motion, motion))[1] - motion


def _charbonnier_weight(squared_error: Plane, scale: float) -> Plane:
    return jax.lax.rsqrt(1 + squared_error / scale**2)
