"""Errors of optical flow, over all known pixels and over the regions that Sintel reports."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from rrpn_jax.flow.formats import FlowField

Vectors = Float[np.ndarray, "pixels 2"]
Values = Float[np.ndarray, " pixels"]
# For each region that has any pixel: each metric's mean there, and the number of `pixels`.
Regions = dict[str, dict[str, Any]]

FLOW_METRICS = ("epe", "ae", "fl", "wauc")
REGIONS = ("all", "matched", "unmatched", "s0-10", "s10-40", "s40+")


def compute_end_point_error(flow: Vectors, truth: Vectors) -> Values:
    return np.hypot(*(flow - truth).T)


def compute_angular_error(flow: Vectors, truth: Vectors) -> Values:
    """The angle between (u, v, 1) and its truth in degrees, without arccos's noise near zero."""
    (u, v), (true_u, true_v) = flow.T, truth.T
    cross = np.sqrt((u - true_u) ** 2 + (v - true_v) ** 2 + (u * true_v - v * true_u) ** 2)
    return np.degrees(np.arctan2(cross, 1 + u * true_u + v * true_v))


def compute_outlier_rate(error: Values, speed: Values, benchmark: str = "") -> Values:
    """KITTI's Fl, in percent: an error over 3 pixels and, except in 2012, over 5% of `speed`."""
    relative_threshold = 0 if benchmark == "kitti2012" else 0.05
    return 100.0 * ((error > 3) & (error > relative_threshold * speed))


def compute_wauc(error: Values) -> Values:
    """VIPER's WAUC, in percent: threshold i of 100 is i / 20 pixels, and weighs 101 - i."""
    passed = (101 - np.ceil(20 * error)).clip(0, 100)
    return passed * (passed + 1) / 101


def score_flow(
    flow: FlowField,
    truth: FlowField,
    unmatched: Bool[np.ndarray, "h w"] | None = None,
    benchmark: str = "",
) -> Regions:
    """Scores the pixels where `truth` is not NaN."""
    known = ~np.isnan(truth[..., 0])
    flow, truth = flow[known].astype(float), truth[known].astype(float)
    error, speed = compute_end_point_error(flow, truth), np.hypot(*truth.T)
    outlier_rates = compute_outlier_rate(error, speed, benchmark)
    values = error, compute_angular_error(flow, truth), outlier_rates, compute_wauc(error)
    masks = {"all": np.ones(len(error), bool)}
    if unmatched is not None:
        masks |= {"matched": ~unmatched[known], "unmatched": unmatched[known]}
    masks |= {"s0-10": speed < 10, "s10-40": (speed >= 10) & (speed <= 40), "s40+": speed > 40}
    return {
        region: {name: float(v[mask].mean()) for name, v in zip(FLOW_METRICS, values, strict=True)}
        | {"pixels": int(mask.sum())}
        for region, mask in masks.items()
        if mask.any()
    }


def is_pooled(metric: str, region: str, benchmark: str) -> bool:
    """Whether a set's mean weighs each pixel equally, rather than each pair."""
    if benchmark == "kitti2012":
        return False
    if benchmark == "kitti2015":
        return metric == "fl"
    return metric == "fl" or region != "all"


def mean_regions(pairs: Sequence[Regions], benchmark: str = "") -> Regions:
    """A set's scores, averaged by the rules of `benchmark`."""
    means: Regions = {}
    for region in REGIONS:
        if rows := [pair[region] for pair in pairs if region in pair]:
            pixels = [row["pixels"] for row in rows]
            means[region] = {
                name: statistics.fmean(
                    [row[name] for row in rows],
                    pixels if is_pooled(name, region, benchmark) else None,
                )
                for name in FLOW_METRICS
            } | {"pixels": sum(pixels)}
    return means
