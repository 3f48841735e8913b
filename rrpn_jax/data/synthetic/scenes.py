"""Generated scenes: textured layers in affine motion, with true flow at any time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, UInt8

from rrpn_jax.data.example import Example
from rrpn_jax.data.synthetic.sampler import LayerSampler
from rrpn_jax.data.synthetic.textures import OVERSAMPLING
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.warp import sample_bilinear

LAYERS = 6
# The slope of opacity against the texture's green channel, above `Layer.holes`.
HOLE_SHARPNESS = 20
Points = Float[Array, "h w 2"]
Textures = UInt8[Array, "count side side 3"]


class Layer(NamedTuple):
    """A shape whose point p, at the middle frame, moves by velocity + strain (p - centre)."""

    centre: Float[Array, "2"]
    velocity: Float[Array, "2"]
    strain: Float[Array, "2 2"]
    angle: Float[Array, ""]
    radii: Float[Array, "2"]
    roundness: Float[Array, ""]
    wobble: Float[Array, "2 2"]
    softness: Float[Array, ""]
    holes: Float[Array, ""]
    texture: Int[Array, ""]
    texture_origin: Float[Array, "2"]
    texture_scale: Float[Array, ""]
    tint: Float[Array, "3"]
    colour_offset: Float[Array, "3"] | None = None  # Added after `tint`.
    hole_sharpness: Float[Array, ""] | None = None  # Default: HOLE_SHARPNESS.


def generate_scene(
    key: Key[Array, ""], textures: Textures, size: int, max_speed: float, any_time: bool = True
) -> Example:
    """One scene. `max_speed` is the usual limit of motion from first to last, in pixels."""
    time_key, layers_key = jax.random.split(key)
    # Half of the scenes are at t = 0.5, the only time that frame-rate doubling uses.
    coin, fraction = jax.random.uniform(time_key, (2,))
    t = jnp.where(any_time & (coin >= 0.5), 0.03 + 0.94 * fraction, 0.5)
    layers = draw_layers(layers_key, len(textures), size, max_speed)
    frames, motions = render_triplet(layers, textures, size, t)
    return Example(frames[0], frames[1], frames[2], t, motions[1], jnp.array(True))


def draw_layers(
    key: Key[Array, ""], texture_count: int, size: int, max_speed: float, depth: int = LAYERS
) -> Layer:
    """Layers from the back to the front. The first fills the frame and models camera motion."""
    sampler = LayerSampler(key, 40, depth)
    uniform, log_uniform = sampler.draw_uniform, sampler.draw_log_uniform
    is_background = (jnp.arange(depth) == 0)[:, None]
    speed = log_uniform(max_speed / 48, max_speed)[0] * log_uniform(0.2, 1)
    velocity = speed * jax.scipy.special.ndtri(uniform(count=2)).clip(-2, 2) * 0.6
    moves = uniform() > jnp.where(is_background, 0.25, 0.1)
    follows_camera = ~is_background & (uniform() < 0.6)
    velocity = moves * (velocity + follows_camera * velocity[0] * moves[0])

    radius = log_uniform(size / 36, size / 2)
    radii = radius * log_uniform(0.4, 2.5, count=2)
    radii = jnp.where(uniform() < 0.15, log_uniform(1, 5) * jnp.array([1, 40]), radii)
    reach = jnp.where(is_background, size, 2 * radii.max(axis=-1, keepdims=True))
    strain = uniform(-1, 1, count=4) * jnp.minimum(speed / reach, 0.3) * moves * (uniform() < 0.8)
    shown = uniform() < uniform(0.1, 2)[0]
    return Layer(
        centre=uniform(0, size, count=2),
        velocity=velocity,
        strain=strain.reshape(-1, 2, 2),
        angle=uniform(0, 2 * jnp.pi)[:, 0],
        radii=jnp.where(is_background, 1e3 * size, radii),
        roundness=uniform(-1, 2).clip(0, 1)[:, 0],
        wobble=uniform(-4, 4, count=4).reshape(-1, 2, 2),
        softness=(1 + uniform() ** 2 * jnp.minimum(speed / 3, 8))[:, 0],
        holes=jnp.where(
            is_background | shown, jnp.where(~is_background & (uniform() < 0.2), 0.4, -1), 2
        )[:, 0],
        texture=uniform(0, texture_count)[:, 0].astype(jnp.int32),
        texture_origin=uniform(0, size, count=2),
        texture_scale=log_uniform(0.65, 1.3)[:, 0],
        tint=uniform(0.7, 1, count=3),
    )


def render_triplet(
    layers: Layer, textures: Textures, size: int, t: Float[Array, ""]
) -> tuple[Float[Array, "3 h w 3"], Float[Array, "3 h w 2"]]:
    """The first, middle and last frames, and the first-to-last motion at the pixels of each."""
    return jax.vmap(lambda time: render(layers, textures, size, time))(jnp.stack([-t, 0, 1 - t]))


def render(
    layers: Layer, textures: Textures, size: int, time: Float[Array, ""]
) -> tuple[Float[Array, "h w 3"], Points]:
    """The image and its motion, `time` after the middle frame."""
    pixels = jnp.stack(jnp.meshgrid(*[jnp.arange(size, dtype=jnp.float32)] * 2), axis=-1)

    def render_layer(layer: Layer) -> tuple[Array, Array, Array]:
        (a, b), (c, d) = jnp.eye(2) + time * layer.strain
        inverse = jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
        points = _transform(inverse, pixels - layer.centre - time * layer.velocity)
        cos, sin = jnp.cos(layer.angle), jnp.sin(layer.angle)
        local = _transform(jnp.array([[cos, -sin], [sin, cos]]), points)
        colour = _sample_texture(
            textures[layer.texture], layer.texture_origin + layer.texture_scale * local
        )
        sharpness = HOLE_SHARPNESS if layer.hole_sharpness is None else layer.hole_sharpness
        opacity = _compute_coverage(layer, local) * jnp.clip(
            (colour[..., 1] - layer.holes) * sharpness, 0, 1
        )
        motion = layer.velocity + _transform(layer.strain, points)
        colour *= layer.tint
        if layer.colour_offset is not None:
            colour += layer.colour_offset
        return colour, materialise(opacity[..., None]), motion

    colours, opacities, motions = jax.vmap(render_layer)(layers)
    image, motion = colours[0], motions[0]
    for index in range(1, len(colours)):
        image += opacities[index] * (colours[index] - image)
        motion = jnp.where(opacities[index] > 0.5, motions[index], motion)
    return image, motion


def _transform(matrix: Float[Array, "2 2"], points: Points) -> Points:
    # Not a matmul: accelerators would round the coordinates.
    return materialise(points[..., :1] * matrix[:, 0] + points[..., 1:] * matrix[:, 1])


def _compute_coverage(layer: Layer, local: Points) -> Float[Array, "h w"]:
    """A shape between a box and an ellipse, bent by waves, with a soft edge."""
    unit = local / layer.radii
    x, y = jnp.unstack(jnp.abs(unit + 0.2 * jnp.sin(_transform(layer.wobble, unit))), axis=-1)
    box, ellipse = jnp.maximum(x, y), jnp.sqrt(x * x + y * y)
    depth = (1 - box - layer.roundness * (ellipse - box)) * layer.radii.min()
    return jnp.clip(0.5 + depth / layer.softness, 0, 1)


def _sample_texture(texture: UInt8[Array, "side side 3"], points: Points) -> Float[Array, "h w 3"]:
    """Reads a texture that repeats with mirror padding."""
    end = len(texture) - 1
    turns = OVERSAMPLING * points / (2 * end)
    mirrored = materialise(2 * end * jnp.abs(turns - jnp.floor(turns) - 0.5))
    return materialise(sample_bilinear(texture, mirrored[..., 0], mirrored[..., 1]) / 255)
