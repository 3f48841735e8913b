"""A head start for the paper's RRL, where there is too little compute for its own schedule.

From frames alone the RRL needs many thousands of steps to find motion at all. Generated scenes
have true flow, which shows it the way. Train this, then `paper` with `--config.init`:

    rrpn train --config paper_warmup --workdir runs/warmup \\
        --config.data.clips=VIDEOS --config.data.stills=PHOTOGRAPHS
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import base, paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.refinement = "none"
    config.steps = 1800
    config.checkpoint_every = 300
    config.data.crop = 96
    config.data.real_per_batch = 2
    config.data.scenes_per_batch = 6
    config.data.max_speed = 32.0
    config.data.pool_triplets = 4096
    config.data.pool_steps = 2000
    config.loss.name = "log_huber"
    config.loss.flow_weight = 1.5
    config.optimiser = base.get_config().optimiser
    config.optimiser.learning_rate = 3e-3
    config.optimiser.warmup_steps = 20
    return config
