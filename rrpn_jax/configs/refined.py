"""`compact` with a search for other motions, and a refinement network.

    rrpn train --config refined --workdir runs/refined --config.init=compact \\
        --config.data.clips=VIDEOS --config.data.stills=PHOTOGRAPHS
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import compact


def get_config() -> ConfigDict:
    config = compact.get_config()
    config.model.name = "refined"
    config.model.search_widths = (48, 64, 96)
    config.model.stops_pixels = False
    config.model.refiner_widths = (32, 48, 64, 96)
    return config
