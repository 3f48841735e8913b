"""`run.json`: the config and fingerprints of a run, and the code and devices of each start."""

import copy
import importlib.metadata
import json
import logging
import platform
from typing import Any

import jax
from etils import epath
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh
from ml_collections import ConfigDict

import rrpn_jax
from rrpn_jax.configs import base
from rrpn_jax.data.prepared import is_prepared
from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_source
from rrpn_jax.model.registry import LEVELS, build_level, describe_level
from rrpn_jax.model.storage import migrations
from rrpn_jax.training.config import flatten
from rrpn_jax.training.run.fingerprints import fingerprint_inputs

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
# These may differ on resuming: the step count, input paths and execution settings.
_FREE_KEYS = (
    "steps", "checkpoint_every", "log_every", "profile_step", "scan", "remat", "deterministic",
    "mesh.", "pretrained.", "data.prepared", "data.clips", "data.stills", "data.workers",
    "validation.every",
)  # fmt: skip
_LIBRARIES = (
    "jax jaxlib flax optax orbax-checkpoint numpy grain tensorflow-datasets av "
    "opencv-python-headless"
)

Record = dict[str, Any]


def create_record(config: ConfigDict, fingerprint: str) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "config": _expand_model(config.to_dict()),
        "data_fingerprint": fingerprint,
        "input_fingerprints": fingerprint_inputs(config),
        "starts": [],
    }


def read_record(path: epath.Path) -> Record:
    try:
        stored = json.loads(path.read_bytes())
        newer = stored["format_version"] > FORMAT_VERSION
        stored["config"] = dict(stored["config"])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not the record of an rrpn-jax run") from error
    if newer:
        raise InputError(f"{path.parent}: its format is newer than this release; upgrade rrpn-jax")
    return stored


def migrate_config(config: ConfigDict, stored: Record | None) -> ConfigDict:
    """`config` for resuming `stored`, with the legacy value of each model field that it omits."""
    if stored and (preset := migrations.get_renamed_preset(stored, config.model.name)):
        raise InputError(
            f"the run in this directory trains the {preset} model, but config.model.name is "
            f"{config.model.name}; resume it with --config {preset}, or a file that builds on it"
        )
    config = copy.deepcopy(config)
    if stored and stored["config"]["model"]["name"] == config.model.name:
        for field, value in migrations.get_legacy_fields(stored["config"]["model"]).items():
            if config.model.get(field, value) != value:
                log.info("this run began before model.%s was set, and keeps %s", field, value)
            with config.unlocked():
                config.model[field] = value
    return config


def continue_record(directory: epath.Path, stored: Record, record: Record) -> Record:
    """`record` with the earlier starts of `stored`, which must be the same run."""
    stored = migrations.migrate_record(stored, record)
    before, now = (_flatten_with_defaults(one["config"]) for one in (stored, record))
    changes = [
        f"{key} was {before.get(key)}, now {now.get(key)}"
        for key in before | now
        if not key.startswith(_FREE_KEYS) and before.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(f"{directory}: holds a run with another config ({'; '.join(changes)})")
    fingerprint = record["data_fingerprint"]
    if stored["data_fingerprint"] != fingerprint:
        raise InputError(
            f"{directory}: holds a run on other data (its fingerprint was "
            f"{stored['data_fingerprint']}, now {fingerprint}); use a new directory and config.init"
        )
    for key, current in record["input_fingerprints"].items():
        if stored["input_fingerprints"][key] != current:
            subject = "plugin code" if key == "model" else "content"
            value = now["model.name" if key == "model" else key]
            raise InputError(
                f"{directory}: the {subject} of config.{key} ({value}) changed since this run "
                "started; restore it, or use a new directory"
            )
    return record | {key: stored[key] for key in ("input_fingerprints", "starts")}


def has_test_scores(stored: Record) -> bool:
    """Whether the run logged the test split of a prepared set as `validation/`."""
    source = migrations.get_legacy_validation_source(stored)
    return bool(source) and is_prepared(source)


def _expand_model(config: dict[str, Any]) -> dict[str, Any]:
    """`config` as JSON data with every model field, so that it depends on no class default."""
    if config["model"]["name"] in LEVELS:
        config = config | {"model": config["model"] | describe_level(build_level(config["model"]))}
    return json.loads(json.dumps(config))


def _flatten_with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    return flatten(base.get_config()) | flatten_dict(_expand_model(config), sep=".")


def describe_start(step: int, mesh: Mesh) -> dict[str, Any]:
    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    return {
        "step": step,
        "code": {"version": rrpn_jax.__version__, "digest": digest_source()},
        "libraries": {"python": platform.python_version()}
        | {name: installed.get(name) for name in _LIBRARIES.split()},
        "devices": {
            "kind": mesh.local_devices[0].device_kind,
            "mesh": dict(mesh.shape),
            "processes": jax.process_count(),
        },
    }
