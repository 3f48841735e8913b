"""A camera's pan, added to real footage by sliding a window across its frames."""

import numpy as np
from jaxtyping import Float

from rrpn_jax.image.frame import Frame

# In crop pixels, from the first frame to the last.
MIN_SPEED, MAX_SPEED = 2, 64

Pan = Float[np.ndarray, "2"]


def draw_pan(probability: float, rng: np.random.Generator) -> Pan:
    """A displacement (y, x), which is non-zero with `probability`."""
    if not probability or rng.random() >= probability:
        return np.zeros(2)
    speed, angle = MIN_SPEED * (MAX_SPEED / MIN_SPEED) ** rng.random(), 2 * np.pi * rng.random()
    return speed * np.array([np.sin(angle), np.cos(angle)])


def crop_pan_window(image: Frame, pan: Pan, frame_index: int, gap: int, min_side: int) -> Frame:
    """The window at `frame_index` in [0, `gap`]. `pan` is clipped to keep sides >= `min_side`.

    The step is an integer, so the trajectory is exactly linear and nothing is resampled.
    """
    size = np.array(image.shape[:2])
    limit = np.maximum(size - min_side, 0) // gap
    step = np.round(pan / gap).astype(int).clip(-limit, limit)
    top, left = step * frame_index - np.minimum(step, 0) * gap
    height, width = size - np.abs(step) * gap
    return image[top : top + height, left : left + width]
