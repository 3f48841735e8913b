"""The "hard" scene style: small, thin, attached and cut-out layers, overlays and letterboxes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from rrpn_jax.data.example import Example
from rrpn_jax.data.synthetic.hard_textures import TEXTURE_CYCLE
from rrpn_jax.data.synthetic.sampler import LayerSampler
from rrpn_jax.data.synthetic.scenes import Layer, Textures, render_triplet

LAYER_COUNT = 7
LETTERBOX_RADIUS = 60

Mask = Bool[Array, "layers 1"]
Scalars = Float[Array, "layers 1"]
Vectors = Float[Array, "layers 2"]


class LayerKinds(NamedTuple):
    """The first four are mutually exclusive. A layer with none of them is a large shape."""

    background: Mask
    small: Mask
    thin: Mask
    overlay: Mask  # Static and axis-aligned, like a subtitle or a logo.
    letterbox: Mask  # An overlay that is a black bar along one border.
    attached: Mask  # Follows layer 1, as a part of one articulated object.
    cutout: Mask  # Transparent where its texture is dark.


def generate_hard_scene(
    key: Key[Array, ""], textures: Textures, size: int, max_speed: float, any_time: bool = True
) -> Example:
    """One scene, with `end_motions`. `textures` comes from `make_hard_textures`.

    `max_speed` limits the camera's motion, and each layer's relative to it, in pixels.
    """
    sampler = LayerSampler(key, 80, LAYER_COUNT)
    is_random_time = any_time & sampler.draw_bernoulli(0.45)
    t = jnp.where(is_random_time, sampler.draw_uniform(0.05, 0.95), 0.5)[0, 0]
    layers = draw_hard_layers(sampler, len(textures), size, max_speed)
    (first, middle, last), motions = render_triplet(layers, textures, size, t)
    return Example(first, middle, last, t, motions[1], jnp.array(True), motions[::2])


def draw_hard_layers(
    sampler: LayerSampler, texture_count: int, size: int, max_speed: float
) -> Layer:
    """Layers from the back to the front."""
    kinds = _draw_kinds(sampler)
    scene_speed = max_speed * jnp.minimum(sampler.draw_log_uniform(0.08, 4)[0, 0], 1)
    velocity = _draw_velocities(sampler, kinds, scene_speed)
    speed = jnp.abs(velocity).sum(axis=-1, keepdims=True) + 0.05 * scene_speed
    radii = _draw_radii(sampler, kinds, size)
    extent = jnp.where(kinds.background, size, 2 * radii.max(axis=-1, keepdims=True))
    max_strain = jnp.minimum(speed / extent, 0.35) * sampler.draw_bernoulli(0.6) * ~kinds.overlay
    max_wobble = 4 * sampler.draw_bernoulli(0.6) * ~kinds.overlay
    max_blur = jnp.minimum(speed / 4, 6) * ~kinds.overlay
    is_visible = sampler.draw_bernoulli(sampler.draw_uniform(-0.1, 1.2)[0])
    fill_weight, fill_colour = _draw_fills(sampler, kinds)
    return Layer(
        centre=_draw_centres(sampler, kinds, size),
        velocity=velocity,
        strain=(max_strain * sampler.draw_uniform(-0.6, 0.6, count=4)).reshape(-1, 2, 2),
        angle=_draw_angles(sampler, kinds)[:, 0],
        radii=radii,
        roundness=(sampler.draw_uniform(-0.7, 2).clip(0, 1) * ~kinds.overlay)[:, 0],
        wobble=(max_wobble * sampler.draw_uniform(-1, 1, count=4)).reshape(-1, 2, 2),
        softness=(1 + max_blur * sampler.draw_uniform() ** 3)[:, 0],
        holes=jnp.where(is_visible, jnp.where(kinds.cutout, 0.35, -1), 2)[:, 0],
        texture=_draw_texture_indices(sampler, kinds, texture_count)[:, 0],
        texture_origin=sampler.draw_uniform(0.3 * size, 0.7 * size, count=2),
        texture_scale=sampler.draw_log_uniform(0.65, 1.25)[:, 0],
        tint=jnp.tile(1 - fill_weight, 3),
        colour_offset=fill_weight * fill_colour,
        hole_sharpness=jnp.full(LAYER_COUNT, 4.0),
    )


def _draw_kinds(sampler: LayerSampler) -> LayerKinds:
    background = (jnp.arange(LAYER_COUNT) == 0)[:, None]
    category = jnp.digitize(sampler.draw_uniform(), jnp.array([0.4, 0.65, 0.87])) * ~background
    small, thin, overlay = (category == index for index in (1, 2, 3))
    letterbox = overlay & sampler.draw_bernoulli(0.3)
    attached = ~background & ~overlay & sampler.draw_bernoulli(0.3)
    is_solid = background | small | thin | letterbox
    cutout = ~is_solid & sampler.draw_bernoulli(jnp.where(overlay, 0.6, 0.2))
    return LayerKinds(background, small, thin, overlay, letterbox, attached, cutout)


def _draw_velocities(
    sampler: LayerSampler, kinds: LayerKinds, scene_speed: Float[Array, ""]
) -> Vectors:
    """A layer moves relative to the background or to the frame, or the camera tracks it."""
    camera_speed = scene_speed * sampler.draw_log_uniform(0.02, 1) * sampler.draw_bernoulli(0.8)
    camera = (camera_speed * sampler.draw_direction(0.35))[0]
    relative = scene_speed * sampler.draw_uniform(0.15, 1) ** 2 * sampler.draw_direction(0.1)
    tracked = sampler.draw_log_uniform(0.3, 6) * sampler.draw_direction(0)
    mode = sampler.draw_uniform()
    velocity = jnp.where(mode < 0.5, camera + relative, jnp.where(mode < 0.72, tracked, relative))
    jitter = scene_speed * sampler.draw_uniform(-0.08, 0.08, count=2) * sampler.draw_bernoulli(0.5)
    velocity = jnp.where(kinds.attached, velocity[1] + jitter, velocity)
    return jnp.where(kinds.background, camera, velocity * ~kinds.overlay)


def _draw_radii(sampler: LayerSampler, kinds: LayerKinds, size: int) -> Vectors:
    draw = sampler.draw_log_uniform
    radii = jnp.where(kinds.small, draw(3, 20), draw(14, size / 2)) * draw(0.55, 1.8, count=2)
    radii = jnp.where(kinds.thin, jnp.hstack([draw(0.9, 9), draw(25, 400)]), radii)
    radii = jnp.where(kinds.overlay, jnp.hstack([draw(20, 200), draw(4, 50)]), radii)
    radii = jnp.where(kinds.letterbox, jnp.array([2 * size, LETTERBOX_RADIUS]), radii)
    return jnp.where(kinds.background, 1e3 * size, radii)


def _draw_centres(sampler: LayerSampler, kinds: LayerKinds, size: int) -> Vectors:
    centre = sampler.draw_uniform(0, size, count=2)
    centre = jnp.where(kinds.attached, centre[1] + sampler.draw_uniform(-40, 40, count=2), centre)
    inset = sampler.draw_uniform(10, 70) - LETTERBOX_RADIUS
    corner = jnp.where(sampler.draw_bernoulli(0.5), inset, size - inset)
    return jnp.where(kinds.letterbox, corner, centre)


def _draw_angles(sampler: LayerSampler, kinds: LayerKinds) -> Scalars:
    is_axis_aligned = kinds.overlay | sampler.draw_bernoulli(0.45)
    axis_angle = sampler.draw_bernoulli(0.25) * jnp.pi / 2
    return jnp.where(is_axis_aligned, axis_angle, sampler.draw_uniform(0, 2 * jnp.pi))


def _draw_texture_indices(
    sampler: LayerSampler, kinds: LayerKinds, texture_count: int
) -> Int[Array, "layers 1"]:
    """Cut-out overlays get a text texture, which makes them subtitles."""
    index = sampler.draw_uniform(0, texture_count).astype(jnp.int32)
    return jnp.where(kinds.overlay & kinds.cutout, index - index % TEXTURE_CYCLE, index)


def _draw_fills(
    sampler: LayerSampler, kinds: LayerKinds
) -> tuple[Scalars, Float[Array, "layers 3"]]:
    """A solid colour, and the weight with which it replaces the layer's texture."""
    is_filled = sampler.draw_bernoulli(jnp.where(kinds.background, 0.04, 0.35))
    weight = is_filled * sampler.draw_uniform(0.4, 1.2).clip(0, 1)
    black_or_white = jnp.round(sampler.draw_uniform())
    colour = jnp.where(sampler.draw_bernoulli(0.4), black_or_white, sampler.draw_uniform(count=3))
    return jnp.where(kinds.letterbox, 1, weight), colour * ~kinds.letterbox
