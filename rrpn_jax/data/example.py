"""The training example, whatever its source."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float


class Example(NamedTuple):
    """Three frames in [0, 1]. `motion` runs from first to last through each pixel of `middle`.

    `end_motions` is the same motion at the pixels of `first` and of `last`. Only the "hard" scene
    style provides it. In real examples it is unknown: zero, or out of the frame after a teacher.
    """

    first: Float[Array, "*n h w 3"]
    middle: Float[Array, "*n h w 3"]
    last: Float[Array, "*n h w 3"]
    t: Float[Array, "*n"]
    motion: Float[Array, "*n h w 2"]
    motion_known: Bool[Array, "*n"]
    end_motions: Float[Array, "*n 2 h w 2"] | None = None
