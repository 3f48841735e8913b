"""Upgrades the content of old weights files and run records. Arguments are never modified."""

from typing import Any

from rrpn_jax.model.compact.level import CompactLevel
from rrpn_jax.model.registry import LEVELS

# The behaviour of the compact models before these fields existed.
_LEGACY_COMPACT_FIELDS = {"straight": False, "stops_pixels": True}


def get_legacy_fields(description: dict[str, Any]) -> dict[str, Any]:
    """The model fields that a stored `description` omits, with the values that it implied."""
    if not issubclass(LEVELS.get(description["name"], object), CompactLevel):
        return {}
    return {key: value for key, value in _LEGACY_COMPACT_FIELDS.items() if key not in description}


def migrate_description(description: dict[str, Any]) -> dict[str, Any]:
    return description | get_legacy_fields(description)


def migrate_tensors[T](format_version: int, tensors: dict[str, T]) -> dict[str, T]:
    """Format 1 stores only parameters, without the name of their collection."""
    prefix = "params/" if format_version == 1 else ""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def migrate_record(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Completes the `run.json` content `stored`. It adopts the fingerprints that it lacks."""
    config = stored["config"] | {"model": migrate_description(stored["config"]["model"])}
    defaults = {"starts": [], "data_fingerprint": current["data_fingerprint"]}
    inputs = current["input_fingerprints"] | stored.get("input_fingerprints", {})
    return defaults | stored | {"config": config, "input_fingerprints": inputs}


def get_renamed_preset(stored: dict[str, Any], model_name: str) -> str:
    """The current name of the config `fast` or `best` that began the run `stored`, if any.

    Those two configs trained `compact` and `refined` before they trained `matching`.
    """
    stored_name = stored["config"]["model"]["name"]
    is_renamed = model_name == "matching" and stored_name in ("compact", "refined")
    return stored_name if is_renamed else ""


def get_legacy_validation_source(stored: dict[str, Any]) -> str:
    """`validation.data` of a run that predates `validation.split`, and otherwise ""."""
    validation = stored["config"].get("validation", {})
    return "" if "split" in validation else validation.get("data", "")
