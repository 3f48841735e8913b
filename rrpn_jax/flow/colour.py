"""The Middlebury colour wheel: hue is a flow's direction, and saturation its length."""

import numpy as np
from jaxtyping import Float, UInt8

# Red, yellow, green, cyan, blue, magenta and red again, and the steps of the wheel between them.
_CORNERS = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
_STOPS = np.cumsum([0, 15, 6, 4, 11, 13, 6])
_SHADES = 8192
_PLACES = np.arange(_SHADES) / _SHADES * (_STOPS[-1] - 1)
# Each hue's difference from white.
_INK = np.stack(
    [np.interp(_PLACES, _STOPS, 255 - 255 * c) for c in _CORNERS.T], -1, dtype="float32"
)


def colourise_flow(
    flow: Float[np.ndarray, "h w 2"], full_length: float | None = None
) -> UInt8[np.ndarray, "h w 3"]:
    """No motion is white, and `full_length` (by default the longest) a pure hue. NaN is black."""
    dx, dy = np.moveaxis(np.asarray(flow, np.float32), -1, 0).copy()
    unknown = ~(np.isfinite(dx) & np.isfinite(dy))
    dx[unknown] = dy[unknown] = 0
    length = np.hypot(dx, dy)
    saturation = np.minimum(length / (full_length or length.max() or 1), 1)[..., None]
    # Negative angles count from the table's end.
    shade = np.floor(np.arctan2(dy, dx) * np.float32(_SHADES / (2 * np.pi))).astype(np.int16)
    image = (255.5 - saturation * _INK.take(shade, axis=0)).astype(np.uint8)
    image[unknown] = 0
    return image
