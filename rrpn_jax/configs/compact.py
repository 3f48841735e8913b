"""The compact RRL, at any t, with neither a search nor a refinement network.

    rrpn train --config compact --workdir runs/compact \\
        --config.data.clips=VIDEOS --config.data.stills=PHOTOGRAPHS
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = ConfigDict({"name": "compact", "widths": (48, 80, 112, 160), "straight": True})
    return config
