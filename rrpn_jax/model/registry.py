"""Level functions by name. A description is plain data, as configs and weights files hold it."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rrpn_jax.errors import InputError
from rrpn_jax.model.classical.level import HornSchunckLevel, LucasKanadeLevel
from rrpn_jax.model.compact.level import CompactLevel
from rrpn_jax.model.compact.refined import RefinedLevel
from rrpn_jax.model.level import BlendLevel, Level
from rrpn_jax.model.matching.level import MatchingLevel
from rrpn_jax.model.paper import PaperLevel
from rrpn_jax.model.storage.plugin_digest import digest_plugin

LEVELS: dict[str, type[Level]] = {
    "blend": BlendLevel,
    "compact": CompactLevel,
    "horn_schunck": HornSchunckLevel,
    "lucas_kanade": LucasKanadeLevel,
    "matching": MatchingLevel,
    "paper": PaperLevel,
    "refined": RefinedLevel,
}
# Computed on registration, so that a later edit is not attributed to the running code.
PLUGIN_DIGESTS: dict[type[Level], str] = {}
# The level functions that are presets as they stand, with no weights file.
WEIGHTLESS = ("blend", "horn_schunck", "lucas_kanade")
# Flax's own fields, and how a level computes rather than what.
_NOT_ARCHITECTURE = {"name", "parent", "dtype", "axis_name"}
_TRUTHS = {"true": True, "false": False}


def register[LevelClass: type[Level]](name: str) -> Callable[[LevelClass], LevelClass]:
    """A class decorator that lets configs and weights files name a level function."""

    def add(kind: LevelClass) -> LevelClass:
        caller = sys._getframe(1)
        package = caller.f_globals.get("__package__")
        PLUGIN_DIGESTS[kind] = digest_plugin(caller.f_code.co_filename, package)
        LEVELS[name] = kind
        return kind

    return add


def build_level(description: Mapping[str, Any]) -> Level:
    """The level called `description["name"]`, with the other entries as its fields."""
    name = description["name"]
    if name not in LEVELS:
        raise InputError(
            f"no level function is called {name!r}; there is {', '.join(LEVELS)}. "
            "Name the file that registers it with --plugin"
        )
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in description.items()
        if key != "name"
    }
    if unknown := fields.keys() - {field.name for field in dataclasses.fields(LEVELS[name])}:
        raise InputError(f"the level function {name} has no field {min(unknown)}")
    return LEVELS[name](**fields)


def parse_weightless_level(source: object) -> Level | None:
    """The level that `source` names, such as "horn_schunck:alpha=0.2,median=false", if any."""
    name, _, options = source.partition(":") if isinstance(source, str) else ("", "", "")
    if name not in WEIGHTLESS:
        return None
    description = describe_level(LEVELS[name]())
    for key, _, text in (option.partition("=") for option in options.split(",") if option):
        if key == "name" or key not in description:
            known = ", ".join([*description][1:]) or "none"
            raise InputError(f"{name} has no option {key}; it has {known}")
        kind = type(description[key])
        try:
            description[key] = _TRUTHS[text.lower()] if kind is bool else kind(text)
        except KeyError, ValueError:
            raise InputError(f"{name}: {key} takes {kind.__name__}, not {text!r}") from None
    return build_level(description)


def describe_level(level: Level) -> dict[str, Any]:
    names = {kind: name for name, kind in LEVELS.items()}
    fields = (field.name for field in dataclasses.fields(level))
    return {
        "name": names[type(level)],
        **{field: getattr(level, field) for field in fields if field not in _NOT_ARCHITECTURE},
    }
