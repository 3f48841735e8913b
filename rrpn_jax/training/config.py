"""Finding, overriding and checking a config."""

import ast
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from rrpn_jax.configs import base
from rrpn_jax.data.batches import DataSettings
from rrpn_jax.errors import InputError
from rrpn_jax.evaluation.perceptual import PERCEPTUAL_METRICS
from rrpn_jax.limits import check_integer, check_levels

PRESET_DIRECTORY = Path(base.__file__).parent
_POSITIVE = (
    "checkpoint_every log_every mesh.shards data.crop data.max_speed data.pool_triplets "
    "data.pool_textures data.pool_steps data.workers validation.samples loss.huber_delta "
    "optimiser.learning_rate stages.decay_epochs stages.joint_rate_factor"
)
# The LPIPS window is 5/8 of the crop, and VGG16 pools four times.
_MIN_LPIPS_CROP = 26
_CHOICES = {
    "dtype": ("auto", "float32", "bfloat16"),
    "matmul_precision": ("default", "high", "highest"),
    "data.augmentation": ("full", "flips"),
    "data.scene_style": ("layers", "hard"),
    "validation.metric": ("psnr", *PERCEPTUAL_METRICS),
    "loss.name": ("log_huber", "matching", "paper"),
    "optimiser.name": ("muon", "adam"),
    "optimiser.schedule": ("linear", "stages"),
}


def find_presets() -> dict[str, Path]:
    return {p.stem: p for p in sorted(PRESET_DIRECTORY.glob("[!_]*.py")) if p.stem != "base"}


def load_config(source: str, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """A preset by name or a Python file with `get_config()`, with values overridden by text."""
    presets = find_presets()
    path = presets.get(source, Path(source))
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{source}: no such Python file or preset ({', '.join(presets)})")
    namespace = runpy.run_path(str(path))
    if "get_config" not in namespace:
        raise InputError(f"{path}: a config file must define get_config()")
    config = namespace["get_config"]()
    _add_defaults(config.unlock(), base.get_config())
    config.lock()
    for key, text in (overrides or {}).items():
        _override(config, key, text)
    return config


def flatten(config: ConfigDict) -> dict[str, Any]:
    """The values by dotted key."""
    return flatten_dict(config.to_dict(), sep=".")


def get_batch_size(config: ConfigDict) -> int:
    return DataSettings(**config.data).batch_size


def check_config(config: ConfigDict) -> None:
    values, known = flatten(config), flatten(base.get_config())
    for key, value in values.items():
        if key.startswith("model."):
            continue
        if key not in known:
            raise InputError(f"the config has no key {key}")
        if isinstance(known[key], int | float) and not 0 <= value < math.inf:
            raise InputError(f"config.{key} must be a number from 0 up, not {value}")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise InputError(f"config.{key} must be one of {', '.join(_CHOICES[key])}, not {value}")
    staged = config.optimiser.schedule == "stages"
    for key in _POSITIVE.split() + ([] if staged else ["steps"]):
        if not values[key] > 0:
            raise InputError(f"config.{key} must be above 0, not {values[key]}")
    check_levels(config.levels)
    check_integer("config.seed", config.seed, 0, 2**32 - 1)
    for key in ("random_depth_share", "data.pan_share", "data.cartoon_share"):
        if values[key] > 1:
            raise InputError(f"config.{key} must be from 0 to 1, not {values[key]}")
    if config.average_decay >= 1:
        raise InputError("config.average_decay must be below 1")
    if not get_batch_size(config):
        raise InputError("config.data.real_per_batch and scenes_per_batch are both 0")
    if config.loss.name == "matching":
        _check_matching_loss(config)


def _check_matching_loss(config: ConfigDict) -> None:
    for key, expected in (("model.name", "matching"), ("data.scene_style", "hard")):
        if config[key] != expected:
            raise InputError(
                f"config.loss.name=matching requires config.{key}={expected}, not {config[key]}"
            )
    if config.loss.perceptual_weight and config.data.crop < _MIN_LPIPS_CROP:
        raise InputError(
            f"config.loss.perceptual_weight above 0 requires a config.data.crop of at least "
            f"{_MIN_LPIPS_CROP}, not {config.data.crop}"
        )


def _add_defaults(config: ConfigDict, defaults: ConfigDict) -> None:
    for key, default in defaults.items():
        if key not in config:
            config[key] = default
        elif isinstance(default, ConfigDict):
            _add_defaults(config[key], default)


def _override(config: ConfigDict, key: str, text: str) -> None:
    try:
        current = config[key]
    except (KeyError, TypeError) as error:
        raise InputError(f"the config has no key {key}") from error
    literal = text.capitalize() if isinstance(current, bool) else text
    try:
        value = text if isinstance(current, str) else ast.literal_eval(literal)
        config.update_from_flattened_dict({key: value})
    except (SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"config.{key} takes {type(current).__name__}, not {text!r}") from error
