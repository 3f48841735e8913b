"""The models that a sweep scores: given ones, and a training run for each variant and seed."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence

from etils import epath
from ml_collections import ConfigDict

from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_values
from rrpn_jax.training.config import check_config, load_config
from rrpn_jax.training.run.workdir import read_saved_run
from rrpn_jax.training.unused_keys import check_keys_are_used

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class Entry:
    """A model to load from `source`. With a `config`, that is a directory to train first.

    Entries with one `label` are seeds of one variant.
    """

    label: str
    source: str
    config: ConfigDict | None = None

    @property
    def seed(self) -> int | None:
        return None if self.config is None else self.config.seed


def plan_training_entries(
    config: str,
    overrides: Mapping[str, str],
    varied: Mapping[str, Sequence[str]],
    seeds: Sequence[int] | None,
    directory: epath.Path,
) -> list[Entry]:
    """Every combination of the varied values, with every seed. All are checked before any runs."""
    if "seed" in varied:
        raise InputError("seeds go in --seeds, so that their scores are averaged")
    seeding = [{"seed": str(seed)} for seed in seeds or []] or [{}]
    if len(seeding) * math.prod(map(len, varied.values())) > MAX_RUNS:
        raise InputError(f"a sweep may have up to {MAX_RUNS:,} runs")
    combinations = itertools.product(*map(dict.fromkeys, varied.values()))
    entries = []
    for values, seed in itertools.product(combinations, seeding):
        variant = dict(zip(varied, values, strict=True))
        run_config = load_config(config, {**overrides, **variant, **seed})
        check_config(run_config)
        label = " ".join(map("=".join, variant.items())) or epath.Path(config).stem
        workdir = directory / "runs" / f"{_slugify(label)}-seed{run_config.seed}"
        entries.append(Entry(label, str(workdir), run_config))
    runs = [(entry.config, read_saved_run(entry.source)) for entry in entries if entry.config]
    check_keys_are_used(runs, [*overrides, *varied])
    return entries


def _slugify(label: str) -> str:
    """A directory's name, with a digest if characters were replaced or truncated."""
    plain = re.sub(r"[^A-Za-z0-9_.=,-]", "_", label.replace(" ", ","))[:100]
    return plain if plain == label.replace(" ", ",") else f"{plain}-{digest_values([label])[:6]}"
