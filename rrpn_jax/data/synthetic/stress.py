"""Generated scenes that each isolate one challenge. A seed fixes the scene at all severities."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from rrpn_jax.data.synthetic.scenes import Layer, Textures, draw_layers, render
from rrpn_jax.image.frame import Frame

SIZE = 256
# The background, and enough others for the densest fence.
LAYERS = 13
# The camera's motion, in pixels, where motion is not the challenge.
EASY_SPEED = 4
OBJECT_RADIUS = 6
FENCE_SPEED = 8

Shots = Float[np.ndarray, "3 h w 3"]


class StressScene(NamedTuple):
    """`flow` runs from `first` to `last`, and is NaN where it is not scored."""

    first: Frame
    middle: Frame
    last: Frame
    flow: Float[np.ndarray, "h w 2"]


def _set_camera_motion(layers: Layer, speed: float) -> Layer:
    """The camera moves at `speed`, and three shapes drift against it at a quarter of that."""
    velocity = speed * (layers.velocity[0] + layers.velocity.at[0].set(0) / 4)
    return _limit_visible_layers(layers._replace(velocity=velocity), 3)


def _make_small_objects(layers: Layer, speed: float) -> Layer:
    radii = layers.radii.at[1:].set(OBJECT_RADIUS)
    centre = SIZE / 8 + 0.75 * layers.centre
    return layers._replace(
        velocity=speed * layers.velocity.at[0].set(0), radii=radii, centre=centre
    )


def _make_fence(layers: Layer, bars: float) -> Layer:
    """Upright bars move right, and the background left."""
    positions = SIZE * (jnp.arange(LAYERS) - 0.5) / max(bars, 1)
    fence = layers._replace(
        centre=layers.centre.at[1:, 0].set(positions[1:]),
        velocity=jnp.zeros((LAYERS, 2)).at[:, 0].set(FENCE_SPEED / 2).at[0].multiply(-1),
        angle=layers.angle.at[1:].set(0),
        radii=layers.radii.at[1:].set(jnp.array([5, 40 * SIZE])),
        wobble=0 * layers.wobble,
    )
    return _limit_visible_layers(fence, int(bars))


def _set_small_motion(layers: Layer, severity: float) -> Layer:
    return _set_camera_motion(layers, EASY_SPEED)


def _limit_visible_layers(layers: Layer, count: int) -> Layer:
    return layers._replace(holes=layers.holes.at[count + 1 :].set(2))


def _apply_fade(shots: Shots, percent: float, rng: np.random.Generator) -> Shots:
    return shots * (1 - percent / 100 * np.reshape([0, 0.5, 1], (3, 1, 1, 1)))


def _add_noise(shots: Shots, sigma: float, rng: np.random.Generator) -> Shots:
    """The true middle frame stays clean, since nothing could predict its noise."""
    return shots + sigma * rng.normal(size=shots.shape) * np.reshape([1, 0, 1], (3, 1, 1, 1))


def _apply_blur(shots: Shots, sigma: float, rng: np.random.Generator) -> Shots:
    return np.stack([cv2.GaussianBlur(shot, (0, 0), sigma) for shot in shots]) if sigma else shots


class Challenge(NamedTuple):
    unit: str
    severities: tuple[float, ...]
    arrange: Callable[[Layer, float], Layer] = _set_small_motion
    spoil: Callable[[Shots, float, np.random.Generator], Shots] = lambda shots, *_: shots
    # Scores only what moves, where the still background would hide its error.
    moving_only: bool = False


CHALLENGES = {
    "displacement": Challenge("pixels", (4, 8, 16, 32, 64), _set_camera_motion),
    "small_objects": Challenge("pixels", (2, 4, 8, 16, 32), _make_small_objects, moving_only=True),
    "occlusion": Challenge("bars", (1, 2, 4, 8, 12), _make_fence),
    "light": Challenge("% darker", (0, 5, 10, 20, 40), spoil=_apply_fade),
    "noise": Challenge("grey levels", (0, 2, 5, 10, 20), spoil=_add_noise),
    "blur": Challenge("pixels", (0, 1, 2, 4, 8), spoil=_apply_blur),
}


def generate_stress_scene(name: str, severity: float, seed: int, textures: Textures) -> StressScene:
    challenge = CHALLENGES[name]
    layers = challenge.arrange(_draw_rigid_layers(jax.random.key(seed), len(textures)), severity)
    shots, flow = map(np.array, _render_frames(layers, textures))
    shots = challenge.spoil(255 * shots, severity, np.random.default_rng(seed))
    if challenge.moving_only:
        flow[~flow.any(axis=-1)] = np.nan
    first, middle, last = shots.round().clip(0, 255).astype(np.uint8)
    return StressScene(first, middle, last, flow)


@functools.partial(jax.jit, static_argnums=1)
def _draw_rigid_layers(key: Key[Array, ""], texture_count: int) -> Layer:
    """Training's layers, made solid and rigid, each with a speed of one pixel."""
    layers_key, heading_key = jax.random.split(key)
    layers = draw_layers(layers_key, texture_count, SIZE, 1, LAYERS)
    heading = jax.random.uniform(heading_key, (LAYERS,), maxval=2 * jnp.pi)
    return layers._replace(
        velocity=jnp.stack([jnp.cos(heading), jnp.sin(heading)], axis=-1),
        strain=0 * layers.strain,
        radii=layers.radii.at[1:].min(SIZE / 4),
        holes=jnp.full(LAYERS, -1.0),
    )


@jax.jit
def _render_frames(layers: Layer, textures: Textures) -> tuple[Array, Array]:
    shots, motions = jax.vmap(functools.partial(render, layers, textures, SIZE))(
        jnp.array([-0.5, 0, 0.5])
    )
    return shots, motions[0]
