"""A model's scores on triplets, for each sample and for a set."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rrpn_jax.evaluation.metrics import METRICS, score_frame
from rrpn_jax.evaluation.perceptual import PERCEPTUAL_METRICS, load_perceptual_metric
from rrpn_jax.evaluation.triplets import Triplet
from rrpn_jax.model.interpolator import Interpolator, load

# A sample's `name`, its `split` if it has one, and each metric.
Scores = dict[str, Any]
# The perceptual metrics to add, each with its `file` for `load_perceptual_metric`.
PerceptualFiles = Mapping[str, str]


def score_triplets(
    model: Interpolator,
    triplets: Iterable[Triplet],
    levels: int | None = None,
    perceptual_files: PerceptualFiles | None = None,
) -> Iterator[Scores]:
    """Scores in input order. Triplets of equal shape and `t` are sharded over local devices."""
    mesh = Mesh(np.array(jax.local_devices()), ("samples",))
    by_sample = NamedSharding(mesh, PartitionSpec("samples"))
    if mesh.size > 1:
        model = jax.device_put(model, NamedSharding(mesh, PartitionSpec()))
    pending: Iterable[Scores] = ()
    for (_, t), group in itertools.groupby(
        triplets, lambda triplet: (triplet.first.shape, triplet.t)
    ):
        for batch in itertools.batched(group, mesh.size, strict=False):
            # Pad with the first triplet. Padding is not scored.
            padded = batch + batch[:1] * (mesh.size - len(batch))
            ends = (
                np.stack([triplet.first for triplet in padded]),
                np.stack([triplet.last for triplet in padded]),
            )
            first, last = jax.device_put(ends, by_sample if mesh.size > 1 else None)
            frames = model.interpolate(first, last, t, levels)
            # Asynchronous dispatch overlaps this batch with scoring the previous one.
            yield from pending
            pending = _score_batch(batch, frames, perceptual_files)
    yield from pending


def _score_batch(
    batch: Sequence[Triplet], frames: jax.Array, perceptual_files: PerceptualFiles | None
) -> Iterator[Scores]:
    for triplet, frame in zip(batch, np.asarray(frames)[: len(batch)], strict=True):
        yield score_sample(triplet, frame, perceptual_files)


def score_sample(
    triplet: Triplet, frame: np.ndarray, perceptual_files: PerceptualFiles | None = None
) -> Scores:
    split = {"split": triplet.split} if triplet.split else {}
    scores = {"name": triplet.name, **split, **score_frame(frame, triplet.middle)}
    for name, file in (perceptual_files or {}).items():
        scores[name] = load_perceptual_metric(name, file)(frame, triplet.middle)
    return scores


def list_perceptual_metrics(sample: Scores) -> list[str]:
    return [name for name in PERCEPTUAL_METRICS if name in sample]


def average_scores(samples: Iterable[Scores]) -> dict[str, float]:
    """Each metric's mean, and the number of `samples`."""
    rows = list(samples)
    metrics = *METRICS, *list_perceptual_metrics(rows[0])
    means = {metric: statistics.fmean(row[metric] for row in rows) for metric in metrics}
    return {**means, "samples": len(rows)}


def average_by_split(samples: Sequence[Scores]) -> dict[str, dict[str, float]]:
    """The means of each part of a benchmark that is scored in parts."""
    splits = dict.fromkeys(row["split"] for row in samples if "split" in row)
    return {name: average_scores(s for s in samples if s["split"] == name) for name in splits}


def load_for_scoring(source: str, unrefined: bool) -> Interpolator:
    model = load(source)
    return model.unrefined() if unrefined else model
