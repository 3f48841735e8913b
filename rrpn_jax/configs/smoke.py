"""A tiny model that trains on generated scenes in seconds, and needs no files.

rrpn train --config smoke --workdir runs/smoke
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import compact


def get_config() -> ConfigDict:
    config = compact.get_config()
    config.model.widths = (16,)
    config.steps = 100
    config.checkpoint_every = 50
    config.log_every = 10
    config.levels = 2
    config.scan = True
    config.data.crop = 32
    config.data.real_per_batch = 0
    config.data.scenes_per_batch = 8
    config.data.max_speed = 8.0
    config.data.pool_triplets = 64
    config.data.pool_textures = 32
    config.optimiser.learning_rate = 1e-2
    config.optimiser.warmup_steps = 5
    return config
