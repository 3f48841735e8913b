"""Perceptual distances between frames. Lower is better, and equal frames score 0.

`lpips` is version 0.1 of Zhang et al.'s metric on VGG16. Training minimises it, so `resnet`, a
distance between ResNet-18 features, serves as a held-out check.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float

from rrpn_jax.errors import InputError
from rrpn_jax.evaluation.backbones import (
    Features,
    ResNet,
    Vgg,
    load_resnet,
    load_vgg,
    run_resnet,
    run_vgg,
)
from rrpn_jax.image.frame import Frame
from rrpn_jax.model.level import Frames
from rrpn_jax.ops.convolve import get_compiler_options

PERCEPTUAL_METRICS = ("lpips", "resnet")
PerceptualMetric = Callable[[Frame, Frame], float]
# Each stage's distance at each position. The metric is the sum of the maps' means.
DistanceMaps = list[Float[Array, "n _h _w"]]

_LINEAR_WEIGHTS_PATH = Path(__file__).with_name("lpips_linear.safetensors")
# Tiles start at multiples of the coarsest stride, so that they share the frame's sampling grid.
_TILE_ALIGNMENT = 32
# With this ratio, a tile's largest activation is about 200 MB in either network.
_TILE_SIZE_IN_MARGINS = 8


class LpipsWeights(NamedTuple):
    """`linear` has a weight for each channel of each of VGG's five stages."""

    vgg: Vgg
    linear: list[Float[Array, " _c"]]


def load_lpips(vgg_file: str = "") -> LpipsWeights:
    """Reads VGG16 from `vgg_file` or, if that is empty, from the Hugging Face hub."""
    linear = safetensors.numpy.load_file(_LINEAR_WEIGHTS_PATH)
    return LpipsWeights(load_vgg(vgg_file), [jnp.asarray(linear[name]) for name in sorted(linear)])


def extract_lpips_features(
    weights: LpipsWeights, frames: Frames, dtype: str = "float32"
) -> Features:
    """Unit-normalised float32 features of `frames` in [0, 1]. Convolutions run in `dtype`."""
    return [_normalise_channels(stage) for stage in run_vgg(weights.vgg, frames, dtype)]


def compare_lpips_features(
    weights: LpipsWeights, features: Features, target_features: Features
) -> Float[Array, " n"]:
    """Each frame's LPIPS, from two results of `extract_lpips_features`."""
    maps = _compute_weighted_distances(weights, features, target_features)
    return jnp.stack([distances.mean(axis=(1, 2)) for distances in maps]).sum(axis=0)


def _normalise_channels(features: Array) -> Array:
    features = features.astype(jnp.float32)
    # The epsilon is inside the root, so that the gradient is finite at a zero vector.
    return features * jax.lax.rsqrt(jnp.sum(features**2, axis=-1, keepdims=True) + 1e-12)


def _compute_weighted_distances(
    weights: LpipsWeights, features: Features, target_features: Features
) -> DistanceMaps:
    stages = zip(weights.linear, features, target_features, strict=True)
    return [jnp.sum(linear * (actual - target) ** 2, axis=-1) for linear, actual, target in stages]


def _compute_lpips_maps(weights: LpipsWeights, frames: Frames, truths: Frames) -> DistanceMaps:
    features = (extract_lpips_features(weights, batch) for batch in (frames, truths))
    return _compute_weighted_distances(weights, *features)


def _compute_resnet_maps(weights: ResNet, frames: Frames, truths: Frames) -> DistanceMaps:
    """The squared distance of unit-normalised features, averaged over the stages."""
    stages = list(zip(run_resnet(weights, frames), run_resnet(weights, truths), strict=True))
    differences = (_normalise_channels(a) - _normalise_channels(b) for a, b in stages)
    return [jnp.sum(difference**2, axis=-1) / len(stages) for difference in differences]


class _MetricSpec(NamedTuple):
    """`strides` has each map's stride, and `margin` covers the receptive field's radius."""

    compute_maps: Callable[[Any, Frames, Frames], DistanceMaps]
    strides: tuple[int, ...]
    margin: int
    min_size: int


_METRIC_SPECS = {
    "lpips": _MetricSpec(_compute_lpips_maps, (1, 2, 4, 8, 16), margin=96, min_size=16),
    "resnet": _MetricSpec(_compute_resnet_maps, (4, 8, 16, 32), margin=224, min_size=1),
}


@functools.cache
def load_perceptual_metric(name: str, file: str = "") -> PerceptualMetric:
    """A function of a uint8 frame and its ground truth, with memory bounded by exact tiling.

    `file` holds the weights of the metric's network. If it is empty, they are downloaded.
    """
    if name not in PERCEPTUAL_METRICS:
        expected = " or ".join(PERCEPTUAL_METRICS)
        raise InputError(f"unknown perceptual metric {name!r}, expected {expected}")
    weights = load_lpips(file) if name == "lpips" else load_resnet(file)
    return functools.partial(_compute_tiled_distance, name, weights)


def _compute_tiled_distance(name: str, weights: Any, frame: Frame, truth: Frame) -> float:
    spec, (height, width, _) = _METRIC_SPECS[name], truth.shape
    if frame.shape != truth.shape:
        raise InputError(f"frame has shape {frame.shape}, and truth has shape {truth.shape}")
    if min(height, width) < spec.min_size:
        raise InputError(
            f"{name} needs frames of at least {spec.min_size}x{spec.min_size} pixels, "
            f"got {width}x{height}"
        )
    sums, counts = np.zeros((2, len(spec.strides)))
    tiles = itertools.product(_split_axis(height, spec.margin), _split_axis(width, spec.margin))
    for (rows, scored_rows), (columns, scored_columns) in tiles:
        crops = (image[None, rows, columns] / np.float32(255) for image in (frame, truth))
        # Accelerators otherwise convolve in reduced precision, which would change the score.
        with jax.default_matmul_precision("highest"):
            maps = jax.device_get(_jit_distance_maps(name)(weights, *crops))
        for index, stride in enumerate(spec.strides):
            region = _scale_slice(scored_rows, stride), _scale_slice(scored_columns, stride)
            distances = maps[index][0][region]
            sums[index] += distances.sum(dtype=np.float64)
            counts[index] += distances.size
    return float(np.sum(sums / counts))


@functools.cache
def _jit_distance_maps(name: str) -> Callable[..., DistanceMaps]:
    options = get_compiler_options(jax.default_backend())
    return jax.jit(_METRIC_SPECS[name].compute_maps, compiler_options=options)


def _split_axis(size: int, margin: int) -> Iterator[tuple[slice, slice]]:
    """Each tile's range in the frame, and its scored range relative to the tile.

    The scored ranges partition the axis, and are at least `margin` from any interior tile edge.
    All tiles have the same length, so a frame size is compiled once.
    """
    interior_size = size - 2 * margin
    tile_count = max(1, math.ceil(interior_size / ((_TILE_SIZE_IN_MARGINS - 2) * margin)))
    # With `step` rounded up, the last tile would extend past the frame.
    step = interior_size // tile_count // _TILE_ALIGNMENT * _TILE_ALIGNMENT
    length = size - (tile_count - 1) * step
    for index in range(tile_count):
        scored = slice(margin if index else 0, margin + step if index < tile_count - 1 else None)
        yield slice(index * step, index * step + length), scored


def _scale_slice(pixels: slice, stride: int) -> slice:
    return slice(pixels.start // stride, None if pixels.stop is None else pixels.stop // stride)
