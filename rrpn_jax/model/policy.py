"""Which pyramid levels run for a frame size, and which times a model supports."""

import math
from typing import ClassVar

import flax.linen as nn

from rrpn_jax.limits import MAX_LEVELS
from rrpn_jax.ops.resample import Size


class PyramidPolicy:
    """The settings that the scan reads from a `Level`. A subclass may override each."""

    # The finest level is the frame downsampled by 2 ** finest_halvings.
    finest_halvings: ClassVar[int] = 0
    # Levels with min(height, width) < smallest_side are skipped.
    smallest_side: ClassVar[int] = 8
    # A level with index >= unconditional_levels is discarded unless its motion exceeds one pixel.
    # The next level recovers smaller motion itself, without this level's doubled error.
    unconditional_levels: ClassVar[int] = MAX_LEVELS
    # If True, `step` receives the state at the next coarser level's size, and upsamples it.
    upsamples_state: ClassVar[bool] = False
    # If False, the model trains on t = 0.5 only, and other times use recursive bisection.
    any_time: ClassVar[bool] = True
    # If False, the flow is invalid at t = 0, and frame-to-frame flow is splatted from t = 0.5.
    finds_flow_at_ends: ClassVar[bool] = False

    @nn.nowrap
    def get_finest_halvings(self, size: Size) -> int:
        """Override this to choose the finest level from the frame size."""
        return self.finest_halvings

    @nn.nowrap
    def default_levels(self, size: Size) -> int:
        """The default depth: every level that fits, since coarse levels are cheap."""
        return max(1, self.levels_that_fit(size))

    @nn.nowrap
    def levels_that_fit(self, size: Size) -> int:
        """The number of levels whose shorter side is at least `smallest_side`."""
        finest = self.get_finest_halvings(size)
        sides = (math.ceil(min(size) / 2 ** (finest + index)) for index in range(MAX_LEVELS))
        return sum(side >= self.smallest_side for side in sides)

    @nn.nowrap
    def distinct_levels(self) -> int:
        """The depth that uses every variable: above 1 if variables depend on the level index."""
        return 1
