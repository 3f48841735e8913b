"""The training loss: the paper's, or our own.

Each term of ours is the log of one sample's error. PSNR averages in the same way, so a hard sample
does not dominate an easy one, and an undetected scene cut has little effect.
"""

import dataclasses

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from rrpn_jax.data.example import Example
from rrpn_jax.model.level import Frames
from rrpn_jax.model.pyramid import LevelOutput, Result
from rrpn_jax.ops.resample import downsample_2x, get_size
from rrpn_jax.training import paper_losses

# Errors below these, in intensity and in a level's pixels, contribute almost no loss.
FRAME_FLOOR = 0.005
FLOW_FLOOR = 0.03


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """The `loss` section of a config; `configs/base.py` explains each field."""

    name: str
    huber_delta: float
    level_weight: float
    flow_weight: float
    smoothness_weight: float
    census_weight: float = 0.0
    consistency_weight: float = 0.0
    perceptual_weight: float = 0.0

    @property
    def uses_lpips(self) -> bool:
        return self.name == "matching" and self.perceptual_weight > 0


def total_loss(
    settings: LossSettings, result: Result, batch: Example, trains_pyramid: bool, refined: bool
) -> Float[Array, ""]:
    if settings.name == "log_huber":
        return log_huber_loss(settings, result, batch)
    loss = jnp.zeros(())
    if trains_pyramid:
        loss += paper_losses.rrl_loss(result, batch.middle, settings.smoothness_weight)
    if refined:
        loss += paper_losses.reconstruction(result.frame, batch.middle)
    return loss


def log_huber_loss(settings: LossSettings, result: Result, batch: Example) -> Float[Array, ""]:
    loss = frame_loss(result.frame, batch.middle, settings.huber_delta)
    target, motion = batch.middle, batch.motion
    for level in reversed(result.levels):
        while get_size(target) != get_size(level.frame):
            target, motion = downsample_2x(target), downsample_2x(motion) / 2
        level_loss = settings.level_weight * frame_loss(level.frame, target, settings.huber_delta)
        known_flow_loss = jnp.where(batch.motion_known, flow_loss(level, motion, batch.t), 0)
        loss += (level_loss + settings.flow_weight * known_flow_loss) / len(result.levels)
    return loss.mean()


def frame_loss(frame: Frames, target: Frames, delta: float) -> Float[Array, " n"]:
    error = optax.losses.huber_loss(frame, target, delta=delta).mean(axis=(1, 2, 3))
    return jnp.log1p(2 * error / FRAME_FLOOR**2)


def flow_loss(
    level: LevelOutput, motion: Float[Array, "n h w 2"], t: Float[Array, " n"]
) -> Float[Array, " n"]:
    t = t[:, None, None, None]
    error = sum(
        optax.losses.huber_loss(flow, true_flow, delta=FLOW_FLOOR).mean(axis=(1, 2, 3))
        for flow, true_flow in (
            (level.flow_to_first, -t * motion),
            (level.flow_to_last, (1 - t) * motion),
        )
    )
    return jnp.log1p(error / FLOW_FLOOR**2)
