"""The loss of the matching model, which trains one set of weights with and without the refiner.

Both finished frames get a pixel term and a perceptual term. Where the true motion is known, the
flows, the search's logits and the matcher's logits are supervised too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, UInt32

from rrpn_jax.data.example import Example
from rrpn_jax.evaluation.backbones import Features
from rrpn_jax.evaluation.perceptual import (
    LpipsWeights,
    compare_lpips_features,
    extract_lpips_features,
)
from rrpn_jax.model.gradients import training_mode
from rrpn_jax.model.level import Flow, Frames, Level, State, upsample
from rrpn_jax.model.matching.geometry import (
    CORNER_OFFSETS,
    compute_l1_norm,
    count_halvings,
    make_grid,
)
from rrpn_jax.model.matching.matcher import (
    MAX_MATCH_CELLS,
    Descriptors,
    Scale,
    compute_match_logits,
)
from rrpn_jax.model.matching.search import Selection
from rrpn_jax.model.pyramid import Result, Variables, select_states, upsample_to_size
from rrpn_jax.ops.resample import build_pyramid, get_size
from rrpn_jax.ops.warp import compute_in_bounds_mask, warp
from rrpn_jax.training.losses import LossSettings, flow_loss, frame_loss

# The weights of the terms that have no config key.
TERM_WEIGHTS = {"unrefined": 0.8, "refined": 1.0, "search": 1.0, "match": 0.5}
# A large frame's finest level is coarser than a crop's. So each frame is rendered from a random
# level, with these probabilities from the finest level on.
LEVEL_PROBABILITIES = {"unrefined": (0.4, 0.4, 0.2), "refined": (0.6, 0.4)}
# Values below these contribute almost no loss.
PERCEPTUAL_FLOOR = 0.015
SEARCH_FLOOR = 0.3
# The candidates after the current motion that come from cells at most 4 cells away.
NEAR_NEIGHBOUR_COUNT = 8

Terms = dict[str, Float[Array, ""]]


def compute_matching_loss(
    settings: LossSettings,
    level: Level,
    variables: Variables,
    run: Callable[..., tuple[Result, Variables]],
    examples: Example,
    depths: Int[Array, " n"],
    seeds: UInt32[Array, " n"],
    lpips_weights: LpipsWeights | None,
) -> tuple[Float[Array, ""], Result, Terms]:
    """The loss, the result with the final frame, and each unweighted term.

    `run(first, last, t, key=key)` is `run_pyramid` in training mode, on `level.unrefined()`.
    """
    assert examples.end_motions is not None
    # The dropout and the window use one key for all rows. A sum needs no gather across devices.
    dropout_key, window_key = jax.random.split(jax.random.key(seeds.sum()))
    result, collections = run(examples.first, examples.last, examples.t, key=dropout_key)
    intermediates = collections["intermediates"]
    level_count = sum(name.startswith("level_") for name in intermediates)
    records = [intermediates[f"level_{index}"] for index in range(level_count)]
    states, selections = zip(*records, strict=True)
    frames = render_frames(level, variables, states, examples, depths, seeds)
    finest_halvings = level.get_finest_halvings(get_size(examples.first))
    terms = compute_frame_terms(
        settings, frames, examples.middle, lpips_weights, level.dtype, window_key
    )
    terms |= compute_level_terms(settings, result, selections, examples, depths, finest_halvings)
    first, last, scale = intermediates["correlation"]
    terms["match"] = compute_match_loss(
        first, last, scale, examples.end_motions, examples.motion_known
    )
    weights = TERM_WEIGHTS | {"levels": settings.level_weight, "flow": settings.flow_weight}
    loss = jnp.stack([weights[name] * term for name, term in terms.items()]).sum()
    return loss, result._replace(frame=frames.get("refined", frames["unrefined"])), terms


def render_frames(
    level: Level,
    variables: Variables,
    states: Sequence[State],
    examples: Example,
    depths: Int[Array, " n"],
    seeds: UInt32[Array, " n"],
) -> dict[str, Frames]:
    """The "unrefined" frame and, if `level` has a refiner, the "refined" frame."""
    size, t = get_size(examples.first), examples.t[:, None, None, None]
    variants = {"unrefined": level.unrefined()} | ({"refined": level} if level.is_refined() else {})
    frames: dict[str, Any] = {}
    for stream, (name, variant) in enumerate(variants.items()):
        probabilities = LEVEL_PROBABILITIES[name]
        indices = jnp.minimum(sample_level_indices(seeds, stream, probabilities), depths - 1)
        state = select_level(states[: len(probabilities)], indices)
        state = upsample_to_size(state, size, level.get_finest_halvings(size))
        with training_mode(True):
            frames[name] = variant.apply(
                variables, examples.first, examples.last, t, state, method="render"
            )
    return frames


def sample_level_indices(
    seeds: UInt32[Array, " n"], stream: int, probabilities: tuple[float, ...]
) -> Int[Array, " n"]:
    logits = jnp.log(jnp.array(probabilities))
    keys = jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), stream))(seeds)
    return jax.vmap(jax.random.categorical, (0, None))(keys, logits)


def select_level(states: Sequence[State], indices: Int[Array, " n"]) -> State:
    """Each sample's state at its level index, upsampled to the size of `states[0]`, the finest."""
    if len(states) == 1:
        return states[0]
    coarser = upsample(select_level(states[1:], indices - 1), get_size(states[0].mask_logit))
    return select_states(indices > 0, coarser, states[0])


def compute_frame_terms(
    settings: LossSettings,
    frames: dict[str, Frames],
    target: Frames,
    lpips_weights: LpipsWeights | None,
    dtype: str,
    key: Key[Array, ""],
) -> Terms:
    """Each frame's pixel error, plus the log of its LPIPS in one random window."""
    terms = {
        name: frame_loss(frame, target, settings.huber_delta) for name, frame in frames.items()
    }
    if settings.perceptual_weight:
        if lpips_weights is None:
            raise ValueError("lpips_weights is None, but loss.perceptual_weight is above 0")
        # VGG16 dominates the step's cost, so it reads 5/8 of each side. It pools four times.
        side = target.shape[1] * 5 // 8 // 16 * 16
        top, left = jax.random.randint(key, (2,), 0, target.shape[1] - side + 1)

        def extract_features(frames: Frames) -> Features:
            window = jax.lax.dynamic_slice_in_dim(frames, top, side, axis=1)
            window = jax.lax.dynamic_slice_in_dim(window, left, side, axis=2)
            return extract_lpips_features(lpips_weights, window, dtype)

        target_features = extract_features(target)
        for name, frame in frames.items():
            lpips = compare_lpips_features(lpips_weights, extract_features(frame), target_features)
            terms[name] += settings.perceptual_weight * jnp.log1p(lpips / PERCEPTUAL_FLOOR)
    return {name: term.mean() for name, term in terms.items()}


def compute_level_terms(
    settings: LossSettings,
    result: Result,
    selections: Sequence[Selection],
    examples: Example,
    depths: Int[Array, " n"],
    finest_halvings: int,
) -> Terms:
    """The means over the levels. A level beyond a sample's depth contributes zero."""
    targets, motions = (
        build_pyramid(field, finest_halvings + len(selections) + 1)[finest_halvings:]
        for field in (examples.middle, examples.motion)
    )
    motions = [motion / 2 ** (finest_halvings + index) for index, motion in enumerate(motions)]
    totals = jnp.zeros((3, len(depths)))
    for index, selection in enumerate(selections):
        output = result.levels[-1 - index]
        losses = [
            frame_loss(output.frame, targets[index], settings.huber_delta),
            flow_loss(output, motions[index], examples.t),
            jnp.log1p(compute_search_loss(selection, motions[index + 1]) / SEARCH_FLOOR),
        ]
        totals += jnp.where(index < depths, jnp.stack(losses), 0) / len(selections)
    average_known = functools.partial(_average_rows, mask=examples.motion_known)
    return {
        "levels": totals[0].mean(),
        "flow": average_known(totals[1]),
        "search": average_known(totals[2]),
    }


def compute_search_loss(selection: Selection, motion: Flow) -> Float[Array, " n"]:
    """The negative log-probability of the candidates that are about as accurate as the best one."""
    errors = jnp.moveaxis(compute_l1_norm(selection.candidates - motion)[..., 0], 0, -1)
    min_error = errors.min(-1)
    log_targets = jnp.maximum(-3 * (errors - min_error[..., None]), -30)
    loss = -jax.nn.logsumexp(jax.nn.log_softmax(selection.logits) + log_targets, axis=-1)
    # Cells that a candidate can correct are rare. Those that no near neighbour can correct are
    # rarer, and are the small objects.
    is_correctable = (errors[..., 0] > 1.5) & (min_error < 0.75)
    is_isolated = errors[..., 1 : 1 + NEAR_NEIGHBOUR_COUNT].min(-1) > 1.5
    weights = jnp.where(is_correctable, jnp.where(is_isolated, 10, 4), 1)
    return (weights * loss).mean(axis=(1, 2))


def compute_match_loss(
    first: Descriptors,
    last: Descriptors,
    scale: Scale,
    end_motions: Float[Array, "n 2 h w 2"],
    motion_known: Bool[Array, " n"],
) -> Float[Array, ""]:
    """The cross-entropy of each visible cell's true match, averaged over both directions."""
    forward, backward = end_motions[:, 0], -end_motions[:, 1]
    size = get_size(first)
    positions = make_grid(size).reshape(-1, 2)
    total = jnp.zeros(())
    for queries, keys, motion, reverse in (
        (first, last, forward, backward),
        (last, first, backward, forward),
    ):
        cell_motion, weights = _sample_match_targets(motion, reverse)
        weights *= motion_known[:, None]
        logits = compute_match_logits(jax.lax.collapse(queries, 1, 3), keys, positions, scale)
        # The target distribution is bilinear over the four cells around the true position.
        target = (positions + cell_motion).clip(0, jnp.array(size[::-1]) - 1.001)[:, :, None]
        corners = jnp.floor(target) + jnp.array(CORNER_OFFSETS)
        x, y = jnp.unstack(corners.astype(jnp.int32), axis=-1)
        corner_logits = jnp.take_along_axis(logits, y * size[1] + x, axis=-1)
        true_logits = ((1 - jnp.abs(target - corners)).prod(-1) * corner_logits).sum(-1)
        errors = jax.nn.logsumexp(logits, axis=-1) - true_logits
        total += (weights * errors).sum() / (weights.sum() + 1) / 2
    return total


def _sample_match_targets(
    motion: Flow, reverse: Flow
) -> tuple[Float[Array, "n cells 2"], Float[Array, "n cells"]]:
    """The motion, in cells, at each cell's centre, and the cell's weight.

    The weight is 0 if the cell is occluded or leaves the frame, and 4 off the dominant motion.
    """
    stride = 2 ** count_halvings(get_size(motion), MAX_MATCH_CELLS, 3)
    is_consistent = compute_l1_norm(motion + warp(reverse, motion)) < 0.25 * stride
    fields = jnp.concatenate([motion / stride, is_consistent * compute_in_bounds_mask(motion)], -1)
    for axis in (1, 2):
        centres = jnp.arange(0, motion.shape[axis], stride) + stride // 2
        fields = fields.take(centres, axis=axis, mode="clip")
    cell_motion, visibility = jnp.split(jax.lax.collapse(fields, 1, 3), [2], axis=-1)
    deviation = compute_l1_norm(cell_motion - cell_motion.mean(axis=1, keepdims=True))
    is_outlier = deviation > 0.5 + jnp.median(deviation, axis=1, keepdims=True)
    return cell_motion, (visibility * jnp.where(is_outlier, 4, 1))[..., 0]


def _average_rows(values: Float[Array, " n"], mask: Bool[Array, " n"]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
