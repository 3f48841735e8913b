"""Cheap statistics of a frame pair: motion magnitude and mean absolute difference."""

import cv2
import numpy as np

from rrpn_jax.image.files import resize_image, scale_size_to_short_side
from rrpn_jax.image.frame import Frame
from rrpn_jax.video.temporal.cuts import GreyFrame, compute_dis_flow

THUMBNAIL_SIDE = 240
# A larger ratio between consecutive frame differences indicates a cut or a duplicate frame.
UNEVEN = 2.5


def thumbnail(image: Frame) -> GreyFrame:
    height, width = scale_size_to_short_side(image, THUMBNAIL_SIDE)
    longest = 8 * THUMBNAIL_SIDE
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return resize_image(grey, min(height, longest), min(width, longest))


def measure_motion(first: GreyFrame, last: GreyFrame, size: tuple[int, ...]) -> float:
    """The 95th percentile of flow magnitude, in pixels of frames of `size`."""
    dx, dy = np.moveaxis(compute_dis_flow(first, last)[::2, ::2], -1, 0)
    lengths = np.hypot(dx * size[1] / first.shape[1], dy * size[0] / first.shape[0])
    return float(np.percentile(lengths, 95))


def change(first: GreyFrame, last: GreyFrame) -> float:
    """The mean absolute difference, in grey levels."""
    return float(cv2.absdiff(first, last).mean())
