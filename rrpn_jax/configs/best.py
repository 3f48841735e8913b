"""The matching model, sized for one GPU. Its weights serve both `best` and `fast`.

docs/models.md has the scores.

    rrpn train --config best --workdir runs/best \\
        --config.data.clips=VIDEOS --config.data.stills=PHOTOGRAPHS
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.levels = 4
    config.random_depth_share = 0.15

    config.model = model = ConfigDict({"name": "matching"})
    model.widths = (48, 80, 112, 160)
    model.search_widths = (48, 64, 96)
    model.refiner_widths = (32, 48, 64)
    model.max_level_pixels = 100_000
    model.max_halvings = 2

    config.data.real_per_batch = 26
    config.data.scenes_per_batch = 22
    config.data.scene_style = "hard"
    config.data.max_speed = 110.0

    config.loss.name = "matching"
    config.loss.level_weight = 0.4
    config.loss.flow_weight = 0.6
    config.optimiser.learning_rate = 1.5e-3
    config.validation.metric = "lpips"
    return config
