"""Distillation: a stronger model's frames and flows replace the ground truth of real examples.

The noise and non-linear motion of a true frame cannot be predicted from its neighbours.
A teacher's frame omits both, so a small batch's gradient is far less noisy.
"""

import jax.numpy as jnp

from rrpn_jax.data.example import Example
from rrpn_jax.errors import InputError
from rrpn_jax.model.interpolator import Interpolator, load
from rrpn_jax.model.pyramid import upsample_output
from rrpn_jax.ops.resample import get_size


def load_teacher(source: str, any_time: bool) -> Interpolator:
    teacher = load(source)
    if any_time and not teacher.level.any_time:
        raise InputError(f"config.teacher: {source} knows only t = 0.5, but the model learns any t")
    return teacher


def apply_teacher(teacher: Interpolator, examples: Example) -> Example:
    """Generated scenes keep their ground truth, which is exact."""
    first, middle, last, t, motion, known, end_motions = examples
    result = teacher.apply(teacher.params, first, last, t)
    to_first, to_last, _ = upsample_output(result.levels[-1], get_size(first))
    exact = known[:, None, None, None]
    if end_motions is not None:
        # The teacher labels no matches, and the match loss skips motion that leaves the frame.
        end_motions = jnp.where(exact[..., None], end_motions, 2.0 * max(get_size(first)))
    return examples._replace(
        end_motions=end_motions,
        middle=jnp.where(exact, middle, result.frame.clip(0, 1)),
        motion=jnp.where(exact, motion, to_last - to_first),
        motion_known=jnp.ones_like(known),
    )
