"""Digests of the inputs that a config refers to by name or path, other than training data."""

import contextlib
from pathlib import Path

from ml_collections import ConfigDict

from rrpn_jax.data.layouts import find_examples
from rrpn_jax.data.prepared import PreparedSet, is_prepared
from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_file, digest_values
from rrpn_jax.model.interpolator import load
from rrpn_jax.model.registry import LEVELS, PLUGIN_DIGESTS, parse_weightless_level
from rrpn_jax.model.storage.weights import PRESET_DIRECTORY, find_weights
from rrpn_jax.video.input.reader import find_videos


def fingerprint_inputs(config: ConfigDict) -> dict[str, str]:
    """By config key. Files that only step 0 reads are omitted if they no longer exist."""
    fingerprints = {"model": PLUGIN_DIGESTS.get(LEVELS[config.model.name], "")}
    if config.teacher:
        fingerprints["teacher"] = fingerprint_model(config.teacher)
    if config.validation.data and config.validation.every:
        split = config.validation.split or None
        fingerprints["validation.data"] = fingerprint_dataset(config.validation.data, split)
    with contextlib.suppress(InputError):
        # An upgrade can replace a preset's weights, and must not prevent resuming.
        if config.init and Path(str(path := find_weights(config.init))).parent != PRESET_DIRECTORY:
            fingerprints["init"] = digest_file(path)
    for part, filename in config.pretrained.items():
        if Path(filename).is_file():
            fingerprints[f"pretrained.{part}"] = digest_file(Path(filename))
    return fingerprints


def fingerprint_model(source: str) -> str:
    """Covers the weights of `load(source)` and, if its level function is a plugin, that code."""
    plugin_digest = PLUGIN_DIGESTS.get(type(load(source).level)) if PLUGIN_DIGESTS else None
    weights_digest = source if parse_weightless_level(source) else digest_file(find_weights(source))
    return digest_values([weights_digest, plugin_digest])


def fingerprint_dataset(source: str, split: str | None) -> str:
    """Covers the content of the files that `read_triplets` reads, and no other file."""
    if is_prepared(source):
        return PreparedSet(source).fingerprint
    root = Path(source)
    if not root.is_dir():
        return digest_file(root)
    if examples := find_examples(root):
        return digest_values(
            (name, example_split, *map(digest_file, paths))
            for name, example_split, paths in examples
            if (example_split == split if split else example_split != "train")
        )
    return digest_values(
        (str(path.relative_to(root)), digest_file(path)) for path in find_videos(root)
    )
