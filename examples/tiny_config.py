"""Trains `tiny_level.py` on generated scenes.

rrpn train --plugin examples/tiny_level.py --config examples/tiny_config.py --workdir runs/tiny
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import smoke


def get_config() -> ConfigDict:
    config = smoke.get_config()
    config.model = ConfigDict({"name": "tiny", "width": 16})
    config.scan = False
    config.optimiser.name = "adam"
    return config
