"""Flow error and PSNR against the severity of each challenge."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rrpn_jax.data.synthetic.scenes import Textures
from rrpn_jax.data.synthetic.stress import CHALLENGES, generate_stress_scene
from rrpn_jax.evaluation.flow_metrics import score_flow
from rrpn_jax.evaluation.metrics import compute_psnr
from rrpn_jax.model.interpolator import Interpolator


class Point(NamedTuple):
    """Means over the scenes of one severity. `levels` is "auto" at the model's default."""

    challenge: str
    severity: float
    model: str
    levels: int | str
    epe: float
    psnr: float


def run_stress(
    models: Mapping[str, Interpolator],
    depths: Sequence[int | None],
    challenges: Sequence[str],
    seeds: range,
    textures: Textures,
) -> Iterator[Point]:
    for name in challenges:
        for severity in CHALLENGES[name].severities:
            scenes = [generate_stress_scene(name, severity, seed, textures) for seed in seeds]
            for (label, model), levels in itertools.product(models.items(), depths):
                errors, scores = [], []
                for first, middle, last, truth in scenes:
                    flow = model.forward_flow(first, last, levels)
                    errors.append(score_flow(flow, truth)["all"]["epe"])
                    frame = model.interpolate(first, last, 0.5, levels)
                    scores.append(compute_psnr(frame.astype(np.float64), middle))
                means = map(statistics.fmean, (errors, scores))
                yield Point(name, severity, label, levels or "auto", *means)
