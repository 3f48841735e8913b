"""Refuses config values that other values would leave without effect."""

from collections.abc import Collection, Sequence

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from rrpn_jax.configs import base
from rrpn_jax.errors import InputError
from rrpn_jax.model.level import Level
from rrpn_jax.model.paper import VARIANTS, PaperLevel
from rrpn_jax.model.registry import build_level
from rrpn_jax.training.config import find_presets, flatten, load_config
from rrpn_jax.training.losses import LossSettings
from rrpn_jax.training.run.record import Record


def check_keys_are_used(
    runs: Sequence[tuple[ConfigDict, Record | None]], overridden_keys: Collection[str]
) -> None:
    """Raises for a key that the user set, and that has no effect in any of the configs in `runs`.

    Values that may be inherited from a preset are exempt unless they are in `overridden_keys`.
    So are those in a run's stored record, since that run could otherwise not resume.
    """
    causes = [_find_disabled_keys(config) for config, _ in runs]
    unused_keys = [key for key in causes[0] if all(key in others for others in causes)]
    defaults = flatten(base.get_config())
    presets = [flatten(load_config(name)) for name in find_presets()]
    for config, stored in runs:
        values = flatten(config)
        stored_values = flatten_dict(stored["config"], sep=".") if stored else {}
        for key in unused_keys:
            exempt = [defaults[key], stored_values.get(key)]
            exempt += [] if key in overridden_keys else [preset[key] for preset in presets]
            if values[key] and values[key] not in exempt:
                raise InputError(
                    f"config.{key}={values[key]} has no effect, because {causes[0][key]}"
                )


def _find_disabled_keys(config: ConfigDict) -> dict[str, str]:
    """The keys that `config` does not read, each with the cause."""
    data, level = config.data, build_level(config.model.to_dict())
    reads_context = reads_edges = type(level).load_pretrained is not Level.load_pretrained
    if isinstance(level, PaperLevel):
        reads_context, reads_edges = VARIANTS[level.refinement]
        reads_edges = reads_edges and level.edges != "gradient"
    is_validated = config.validation.every and (config.validation.data or data.prepared)
    reads_vgg = LossSettings(**config.loss).uses_lpips or (
        is_validated and config.validation.metric == "lpips"
    )
    rules = [
        (
            not data.real_per_batch,
            "data.prepared data.clips data.pan_share data.pool_triplets teacher",
            "config.data.real_per_batch is 0; set it above 0 to train on real examples",
        ),
        (
            not data.scenes_per_batch,
            "data.stills data.scene_style data.max_speed data.cartoon_share data.pool_textures",
            "config.data.scenes_per_batch is 0; set it above 0 to train on generated scenes",
        ),
        (data.prepared, "data.pool_triplets", "config.data.prepared is read without a pool"),
        (
            data.prepared and not data.scenes_per_batch,
            "data.pool_steps",
            "only config.data.clips and generated scenes use pools",
        ),
        (
            not data.scenes_per_batch and not config.teacher,
            "loss.flow_weight",
            "only generated scenes and config.teacher provide ground-truth flow",
        ),
        (
            config.loss.name == "paper",
            "loss.huber_delta loss.level_weight loss.flow_weight",
            "config.loss.name is paper",
        ),
        (config.loss.name != "paper", "loss.smoothness_weight", "config.loss.name is not paper"),
        (
            config.loss.name != "matching",
            "loss.perceptual_weight",
            "config.loss.name is not matching",
        ),
        (
            config.optimiser.schedule != "stages",
            " ".join(f"stages.{key}" for key in config.stages),
            "config.optimiser.schedule is not stages",
        ),
        (
            not config.validation.every,
            "validation.data validation.split validation.samples validation.metric",
            "config.validation.every is 0",
        ),
        (
            not config.validation.data and not data.prepared,
            "validation.every validation.split validation.samples validation.metric",
            "neither config.validation.data nor config.data.prepared is set",
        ),
        (not reads_vgg, "pretrained.perceptual", "neither the loss nor validation uses LPIPS"),
        (not reads_context, "pretrained.context", "config.model has no pretrained context network"),
        (not reads_edges, "pretrained.edges", "config.model has no pretrained edge network"),
    ]
    return {key: cause for disabled, keys, cause in rules if disabled for key in keys.split()}
