"""The paper's model, losses and schedule. docs/paper.md gives the reason for each open choice.

rrpn prepare VIDEOS -o prepared
rrpn train --config paper --workdir runs/paper --config.data.prepared=prepared
"""

from ml_collections import ConfigDict

from rrpn_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.levels = 3
    config.random_depth_share = 0.0

    config.model = model = ConfigDict({"name": "paper"})
    model.extractor_width = 12
    model.widths = (24, 48, 96, 192, 426)  # The U-Net's stages, each half the size of the last.
    model.dilated_width = 24  # Of the context network.
    model.trained_levels = config.get_ref("levels")
    model.shared = True  # False gives each level its own layer, as on the left of Figure 3.
    model.refinement = "whole"  # Or Table 2's "basic", "edge" and "context", or "none".
    model.refinement_width = 146
    model.context = "vgg19"  # Or "vgg16".
    model.edges = "hed"  # Or "gradient".

    config.data.crop = 352
    config.data.real_per_batch = 8
    config.data.scenes_per_batch = 0
    config.data.augmentation = "flips"

    config.loss.name = "paper"
    config.steps = 0
    config.optimiser.name = "adam"
    config.optimiser.schedule = "stages"
    config.optimiser.learning_rate = 1e-4
    config.optimiser.warmup_steps = 0
    config.optimiser.weight_decay = 0.0
    config.optimiser.max_gradient_norm = 0.0
    return config
