"""The frame type."""

import numpy as np
from jaxtyping import UInt8

# RGB.
Frame = UInt8[np.ndarray, "h w 3"]
