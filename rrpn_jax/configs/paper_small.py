"""`paper_warmup` with a small model, to compare variants on a CPU. docs/results.md uses it.

rrpn train --config paper_small --workdir runs/small --config.data.stills=PHOTOGRAPHS
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import paper_warmup


def get_config() -> ConfigDict:
    config = paper_warmup.get_config()
    config.model.extractor_width = 8
    config.model.widths = (16, 32)
    config.model.dilated_width = 16
    config.model.refinement_width = 24
    config.model.context = "vgg16"
    config.model.edges = "gradient"
    config.steps = 500
    config.checkpoint_every = 500
    config.data.crop = 64
    config.data.real_per_batch = 0
    config.data.scenes_per_batch = 8
    config.data.max_speed = 24.0
    config.data.pool_textures = 128
    config.optimiser.learning_rate = 5e-3
    return config
