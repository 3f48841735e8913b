"""Random augmentations of one example, as functions of a PRNG key."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from rrpn_jax.data.example import Example


def reorient(key: Key[Array, ""], example: Example, transposes: bool = True) -> Example:
    """Flips, transposes and reverses time, each with probability 0.5."""
    first, middle, last, t, motion, known, end_motions = example
    flip_y, flip_x, transpose, reverse = jax.random.bernoulli(key, shape=(4,))
    transpose &= transposes

    def transform(image: Array) -> Array:
        image = jnp.where(flip_y, image[::-1], image)
        image = jnp.where(flip_x, image[:, ::-1], image)
        return jnp.where(transpose, image.swapaxes(0, 1), image)

    def transform_motion(motion: Array) -> Array:
        motion = jnp.where(jnp.stack([flip_x, flip_y]) ^ reverse, -motion, motion)
        return transform(jnp.where(transpose, motion[..., ::-1], motion))

    if end_motions is not None:
        end_motions = jax.vmap(transform_motion)(jnp.where(reverse, end_motions[::-1], end_motions))
    return Example(
        first=transform(jnp.where(reverse, last, first)),
        middle=transform(middle),
        last=transform(jnp.where(reverse, first, last)),
        t=jnp.where(reverse, 1 - t, t),
        motion=transform_motion(motion),
        motion_known=known,
        end_motions=end_motions,
    )


def relight(key: Key[Array, ""], example: Example) -> Example:
    """Changes colour and exposure, sometimes with a fade or sensor noise, and rounds the inputs."""
    settings_key, noise_key = jax.random.split(key)
    swap, contrast, offset, fades, fade, noisy, sigma = jax.random.uniform(settings_key, (7,))
    frames = _apply_gain(example, 0.7 + 0.6 * contrast, swap < 0.3, fades < 0.15, fade)
    first, middle, last = frames + 0.3 * (0.5 - contrast) * offset
    amplitude = (noisy < 0.2) * 0.04 * sigma
    noise = amplitude * jax.random.uniform(noise_key, (2, *first.shape), minval=-1)
    first, last = jnp.round(255 * (jnp.stack([first, last]) + noise).clip(0, 1)) / 255
    return example._replace(first=first, middle=middle.clip(0, 1), last=last)


def relight_with_target_noise(key: Key[Array, ""], example: Example) -> Example:
    """Like `relight`, but `middle` also gets noise and rounding, as a camera's frame does.

    Real examples have sensor noise already, so they get more of it less often than scenes do.
    """
    settings_key, noise_key = jax.random.split(key)
    swap, contrast, offset, fades, fade, noisy, sigma = jax.random.uniform(settings_key, (7,))
    frames = _apply_gain(example, 0.6 + 0.7 * contrast, swap < 0.3, fades < 0.15, fade)
    amplitude = (noisy < jnp.where(example.motion_known, 0.35, 0.05)) * 0.025 * sigma**2
    noise = amplitude * jax.random.uniform(noise_key, (*frames.shape[:3], 1), minval=-1)
    frames += 0.2 * (0.55 - contrast) * offset + noise
    first, middle, last = jnp.round(255 * frames.clip(0, 1)) / 255
    return example._replace(first=first, middle=middle, last=last)


def _apply_gain(
    example: Example,
    gain: Float[Array, ""],
    reverses_channels: Bool[Array, ""],
    has_fade: Bool[Array, ""],
    fade: Float[Array, ""],
) -> Float[Array, "3 h w 3"]:
    """`fade` in [0, 1] changes `gain` by -10% to +10% from the first frame to the last."""
    frames = jnp.stack(example[:3])
    frames = jnp.where(reverses_channels, frames[..., ::-1], frames)
    times = jnp.stack([-example.t, 0, 1 - example.t]).reshape(3, 1, 1, 1)
    return frames * (gain * (1 + has_fade * 0.2 * (fade - 0.5) * times))
