"""Video frame interpolation with the Recurrent Residual Pyramid Network, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from rrpn_jax.errors import InputError

if TYPE_CHECKING:
    from rrpn_jax.flow.formats import read_flow, write_flow
    from rrpn_jax.model.interpolator import Interpolator, load
    from rrpn_jax.ops.warp import warp
    from rrpn_jax.video.arrays import interpolate_frames
    from rrpn_jax.video.job import interpolate_video

__all__ = [
    "InputError",
    "Interpolator",
    "interpolate_frames",
    "interpolate_video",
    "load",
    "read_flow",
    "warp",
    "write_flow",
]
__version__ = "0.6.0"

_LAZY_IMPORTS = {
    "Interpolator": "model.interpolator",
    "interpolate_frames": "video.arrays",
    "interpolate_video": "video.job",
    "load": "model.interpolator",
    "read_flow": "flow.formats",
    "warp": "ops.warp",
    "write_flow": "flow.formats",
}


def __getattr__(name: str) -> Any:
    # JAX is imported on first use, so `rrpn --help` and argument errors do not wait for it.
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)
