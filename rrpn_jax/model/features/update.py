"""A layer's flow update: Lucas-Kanade steps and neighbouring flows, weighted by a network.

The network runs on cells of 2x2 pixels. It reads the flow's gradients but not its magnitude, so its
inputs have the same distribution at every level, and inference can use more levels than training.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.features.difference import DIFFERENCE_FLOOR
from rrpn_jax.model.features.flow import (
    CellFlows,
    compress_range,
    compute_border_overshoot,
    compute_flow_features,
    compute_time_weights,
    concatenate_mask_and_hidden,
)
from rrpn_jax.model.features.lucas_kanade import (
    Moments,
    compute_luma,
    compute_moments,
    solve_motion,
)
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Flow, Frames, State, Time, warp_both
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import (
    AXIAL_OFFSETS,
    Size,
    blur_3x3,
    depth_to_space,
    downsample_2x,
    get_size,
    shift_image,
    space_to_depth,
    upsample_2x,
)

# The cells, as (dx, dy), whose flows a pixel can mix into its own.
MIX_OFFSETS = (*AXIAL_OFFSETS, (3, 3), (3, -3), (-3, 3), (-3, -3))
# Per pixel: 4 flow residuals, the mask, 3 hidden channels, 2 step gates and the affinities.
OUTPUT_COUNT = 10 + len(MIX_OFFSETS)
DAMPING = 2e-5
MAX_STEP = 3
# The mean squared difference that noise explains.
NOISE_FLOOR = 1e-5

# Both flows of each of a cell's four pixels, and the network's outputs for those pixels.
PixelFlows = Float[Array, "n y x 4 4"]
Outputs = Float[Array, "n y x outputs 4"]


class Alignment(NamedTuple):
    """The frames warped by the current flows, and statistics of their misalignment per cell."""

    warped: list[Frames]
    narrow_window: Moments
    wide_window: Moments
    steps: list[Flow]
    pixel_flows: PixelFlows
    cell_flows: CellFlows
    neighbour_flows: list[CellFlows]


def measure_alignment(first: Frames, last: Frames, state: State) -> Alignment:
    # Training differentiates the flows through the residual path only, not through these warps.
    warped = [materialise(f) for f in stop_training_gradient(warp_both(first, last, state))]
    # The windows are about 4 and 10 pixels wide.
    narrow = jax.vmap(lambda plane: blur_3x3(downsample_2x(plane)))(compute_moments(*warped))
    wide = jax.vmap(lambda p: upsample_2x(blur_3x3(downsample_2x(p)), get_size(p)))(narrow)
    steps = [
        materialise(solve_motion(window, DAMPING).clip(-MAX_STEP, MAX_STEP))
        for window in (narrow, wide)
    ]
    flows = materialise(space_to_depth(jnp.concatenate(state[:2], axis=-1)))
    flows = flows.reshape(*flows.shape[:3], 4, 4)
    cell_flows = materialise(sum(jnp.unstack(flows, axis=3)) / jnp.float32(4))
    neighbour_flows = shift_image(cell_flows, MIX_OFFSETS)
    return Alignment(warped, narrow, wide, steps, flows, cell_flows, neighbour_flows)


def compute_alignment_features(alignment: Alignment, t: Time, state: State) -> list[Array]:
    (from_first, from_last), narrow, wide, steps, _, flows, neighbours = alignment
    energies = jnp.concatenate([narrow[0], narrow[2], narrow[5], wide[5]], axis=-1)
    return [
        2 * space_to_depth(from_first + from_last - 1),
        compress_range(20 * space_to_depth(from_last - from_first)),
        space_to_depth(concatenate_mask_and_hidden(state)),
        *steps,
        jnp.log(energies + 1e-6) / 3 + 3,
        *compute_flow_features(*stop_training_gradient((flows, neighbours)), t),
    ]


def compute_static_features(alignment: Alignment, first: Frames, last: Frames) -> list[Array]:
    """The unwarped difference, half the log ratio of warped to unwarped error, and overshoot."""
    difference = materialise(compute_luma(last - first))
    errors = alignment.narrow_window[5], downsample_2x(difference**2)
    return [
        compress_range(20 * space_to_depth(difference)),
        materialise(jnp.log((errors[0] + NOISE_FLOOR) / (errors[1] + NOISE_FLOOR))) / 2,
        compute_border_overshoot(stop_training_gradient(alignment.cell_flows) / 2),
    ]


def split_pixels(outputs: Float[Array, "n y x 4*outputs"]) -> Outputs:
    return materialise(outputs).reshape(*outputs.shape[:3], -1, 4)


def update_flows(alignment: Alignment, outputs: Outputs, t: Time, linear: bool) -> PixelFlows:
    """With `linear`, both flows stay multiples of one motion vector."""
    residual, _, gates, affinities, _ = jnp.split(outputs, (4, 8, 10, OUTPUT_COUNT), axis=3)
    if linear:
        to_first, to_last = jnp.split(residual, 2, axis=-1)
        residual = jnp.tile(to_last + t[..., None] * (to_first - to_last), 2)
    # The residual is zero where the warped frames are equal, so a static scene stays exact.
    error = alignment.wide_window[5]
    update = materialise(error / (error + DIFFERENCE_FLOOR))[..., None] * residual
    for gate, step in zip(jnp.unstack(gates, axis=3), alignment.steps, strict=True):
        update += (0.5 + gate[..., None]) * jnp.concatenate([step, step], axis=-1)[..., None, :]
    mixed = _mix_neighbour_flows(alignment.pixel_flows, alignment.neighbour_flows, affinities)
    return mixed + compute_time_weights(t)[..., None, :] * update


def assemble_state(flows: PixelFlows, outputs: Outputs, previous: State, size: Size) -> State:
    flows, others = (
        depth_to_space(jax.lax.collapse(cells, 3), size)
        for cells in (materialise(flows), outputs[..., 4:8, :])
    )
    mask_logit = 0.5 * previous.mask_logit + 2 * others[..., :1]
    return State(flows[..., :2], flows[..., 2:], mask_logit, jnp.tanh(others[..., 1:]))


def _mix_neighbour_flows(
    flows: PixelFlows, neighbours: list[CellFlows], affinities: Float[Array, "n y x 8 4"]
) -> PixelFlows:
    """A softmax mix of a pixel's flows and its neighbours', which can move a motion boundary."""
    weights = materialise(jnp.exp(jnp.minimum(2 * affinities - 4, 20)))
    per_neighbour = jnp.unstack(weights[..., None], axis=3)
    for weight, neighbour in zip(per_neighbour, neighbours, strict=True):
        flows += weight * neighbour[..., None, :]
    return flows / (1 + sum(per_neighbour))
