"""Static overlays (text and logos) on a moving background.

The coarse pyramid levels cannot resolve thin strokes, and would move them with the background.
They are inpainted in both input frames, and composited onto the interpolated frame.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Int, Num

from rrpn_jax.video.temporal.cuts import GreyFrame, compute_dis_flow, create_thumbnail

Mask = Bool[np.ndarray, "h w"]
Plane = Num[np.ndarray, "h w *channels"]

# In 8-bit code values: the maximum compression noise, and the minimum stroke contrast.
MAX_STATIC_DIFFERENCE, MIN_CONTRAST = 8, 28
MIN_SPEED = 1.5
FLOW_PIXELS = 180 * 320
# The minimum fraction of static pixels in a window, well above the level of noise.
MIN_STATIC_FRACTION = 0.08


def find_static_pixels(first: Sequence[GreyFrame], last: Sequence[GreyFrame]) -> Mask | None:
    """Pixels that changed far less than the background flow predicts, in any 8-bit plane."""
    # OpenCV's `remap` uses 16-bit coordinates.
    if max(first[0].shape) >= 2**15 - 1:
        return None
    flow = compute_dis_flow(*(create_thumbnail(planes[0], FLOW_PIXELS) for planes in (first, last)))
    # Median-filtered background flow, as a fraction of the frame size.
    relative_flow = (
        cv2.medianBlur(cv2.resize(flow, None, fx=0.125, fy=0.125), 5) / flow.shape[1::-1]
    )
    relative_flow *= (
        np.linalg.norm(relative_flow * first[0].shape[::-1], axis=-1, keepdims=True) > MIN_SPEED
    )
    if not relative_flow.any():
        return None
    static_mask = np.zeros(first[0].shape, bool)
    for shape in dict.fromkeys(plane.shape for plane in first):
        motion = cv2.resize((relative_flow * shape[::-1]).astype(np.float32), shape[::-1])
        forward, backward = (np.rint(sign * motion).astype(np.int16) for sign in (1, -1))
        for a, b in zip(first, last, strict=True):
            if a.shape == shape:
                # Both directions: a pixel next to a stroke or moving edge differs in only one.
                warp_error = cv2.min(
                    cv2.absdiff(a, _warp_plane(b, forward)),
                    cv2.absdiff(b, _warp_plane(a, backward)),
                )
                static_mask |= _resize_mask(
                    (warp_error > MIN_CONTRAST) & (cv2.absdiff(a, b) < warp_error // 4), first[0]
                )
    return static_mask


def find_overlay(
    first: GreyFrame,
    last: GreyFrame,
    static_mask: Mask | None,
    neighbour_masks: Sequence[Mask | None],
) -> Mask | None:
    """The dilated intersection of `static_mask` with the union of `neighbour_masks`."""
    valid_masks = [mask for mask in neighbour_masks if mask is not None]
    if static_mask is None or not valid_masks:
        return None
    radius = 3 + min(first.shape) // 180
    seeds = static_mask & np.logical_or.reduce(valid_masks)
    seeds &= cv2.blur(255 * seeds.view(np.uint8), (4 * radius + 1,) * 2) > 255 * MIN_STATIC_FRACTION
    if not seeds.any():
        return None
    # Motion is undetectable in the interior of a uniform logo, so contours are filled.
    area = _dilate_mask(seeds, radius).view(np.uint8)
    contours = cv2.findContours(area, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.fillPoly(area, [c for c in contours if cv2.contourArea(c) < area.size / 20], 1)
    is_unchanged = cv2.absdiff(first, last) <= MAX_STATIC_DIFFERENCE
    return _dilate_mask(seeds | (area.view(bool) & is_unchanged), 1)


def inpaint_overlay(plane: Plane, overlay: Mask) -> Plane:
    """Fills the overlay with the mean of the nearest unmasked pixels."""
    mask, window = _resize_mask(overlay, plane), 9 + 2 * (min(plane.shape[:2]) // 150)
    left, top, width, height = cv2.boundingRect(_dilate_mask(mask, window).view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    visibility = (~mask[box]).astype(np.float32).reshape(height, width, *[1] * (plane.ndim - 2))

    def blur_locally(values: np.ndarray) -> np.ndarray:
        narrow, wide = (cv2.blur(values, (n, n))[mask[box]] for n in (window, 12 * window))
        return (narrow + wide / 100).reshape(len(narrow), *values.shape[2:])

    inpainted = plane.copy()
    inpainted[mask] = blur_locally(plane[box].astype(np.float32) * visibility) / np.maximum(
        blur_locally(visibility), 1e-5
    )
    return inpainted


def composite_overlay(plane: Plane, first: Plane, last: Plane, t: float, overlay: Mask) -> Plane:
    mask, plane = _resize_mask(overlay, plane), plane.copy()
    blend = (1 - t) * first[mask] + t * last[mask]
    plane[mask] = blend.round() if plane.dtype.kind == "u" else blend
    return plane


def _dilate_mask(mask: Mask, radius: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


def _warp_plane(plane: GreyFrame, offsets: Int[np.ndarray, "h w 2"]) -> GreyFrame:
    method = cv2.INTER_NEAREST | cv2.WARP_RELATIVE_MAP
    return cv2.remap(plane, offsets, None, method, borderMode=cv2.BORDER_REPLICATE)


def _resize_mask(mask: Mask, plane: Plane) -> Mask:
    if mask.shape == plane.shape[:2]:
        return mask
    size = plane.shape[1::-1]
    return cv2.resize(255 * mask.view(np.uint8), size, interpolation=cv2.INTER_AREA) > 0
