"""The default model: `best` without its refiner, and with a coarser finest level on large frames.

    rrpn train --config fast --workdir runs/fast --config.init=best \\
        --config.data.clips=VIDEOS --config.data.stills=PHOTOGRAPHS
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import best


def get_config() -> ConfigDict:
    config = best.get_config()
    config.model.refiner_widths = ()
    config.model.max_level_pixels = 65_000
    config.model.max_halvings = 3
    return config
