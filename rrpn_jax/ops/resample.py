"""Fixed stencils that resample images between pyramid levels. Borders repeat the edge pixel."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rrpn_jax.ops.fusion import materialise

Image = Float[Array, "n h w c"]
Size = tuple[int, int]

# Right, left, below and above, as offsets for `shift_image`.
AXIAL_OFFSETS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def get_size(image: Image) -> Size:
    return image.shape[1], image.shape[2]


def _gather_axis(image: Image, indices: Int[Array, " k"], axis: int) -> Image:
    # Gathers fuse into one pass on a CPU, where strided slices of a padded image do not.
    return jnp.take(image, indices, axis, mode="clip")


@jax.jit
def downsample_2x(image: Image) -> Float[Array, "n ceil(h/2) ceil(w/2) c"]:
    """Downsamples by exactly 2, with the antialiasing stencil [1, 3, 3, 1] / 8."""
    for axis in (1, 2):
        even = jnp.arange(0, image.shape[axis], 2)
        a, b, c, d = (_gather_axis(image, even + tap, axis) for tap in (-1, 0, 1, 2))
        image = materialise((a + d + 3 * (b + c)) / 8)
    return image


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
@functools.partial(jax.jit, static_argnums=1)
def upsample_2x(image: Image, size: Size) -> Float[Array, "n height width c"]:
    """Upsamples bilinearly by exactly 2. ceil(`size` / 2) must be the image's size."""
    for axis in (2, 1):
        index = jnp.arange(size[axis - 1])
        near, far = index >> 1, (index >> 1) + 2 * (index & 1) - 1
        image = materialise(
            0.75 * _gather_axis(image, near, axis) + 0.25 * _gather_axis(image, far, axis)
        )
    return image


def _upsample_2x_backward(size: Size, _: None, cotangent: Image) -> tuple[Image]:
    # Downsampling is the transpose of upsampling, up to scale, and needs no scatter.
    return (4 * downsample_2x(jnp.pad(cotangent, _get_even_padding(size))),)


upsample_2x.defvjp(lambda image, size: (upsample_2x(image, size), None), _upsample_2x_backward)


def build_pyramid(image: Image, count: int) -> list[Image]:
    """Returns `count` levels: the image, then successive 2x downsamplings."""
    images = [image]
    while len(images) < count:
        images.append(downsample_2x(images[-1]))
    return images


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def pad_edges(image: Image, margin: int) -> Float[Array, "n h+2*margin w+2*margin c"]:
    """Repeats the border. The gradient of `jnp.pad`'s edge mode sends images between devices."""
    rows, columns = (jnp.arange(-margin, side + margin) for side in get_size(image))
    return materialise(_gather_axis(_gather_axis(image, rows, 1), columns, 2))


def _pad_edges_backward(margin: int, _: None, cotangent: Image) -> tuple[Image]:
    # Sums the padding's cotangent into the border pixels, with no scatter.
    for axis in (1, 2):
        before, inner, after = jnp.split(cotangent, (margin, cotangent.shape[axis] - margin), axis)
        index = jax.lax.broadcasted_iota(jnp.int32, inner.shape, axis)
        for edge, copies in ((0, before), (inner.shape[axis] - 1, after)):
            inner += jnp.where(index == edge, copies.sum(axis, keepdims=True), 0)
        cotangent = inner
    return (cotangent,)


pad_edges.defvjp(lambda image, margin: (pad_edges(image, margin), None), _pad_edges_backward)


def shift_image(image: Image, offsets: Sequence[tuple[int, int]]) -> list[Image]:
    """The image at p + (dx, dy), for each integer offset."""
    height, width = get_size(image)
    radius = max(abs(step) for offset in offsets for step in offset)
    padded = pad_edges(materialise(image), radius)
    return [
        padded[:, radius + dy : radius + dy + height, radius + dx : radius + dx + width]
        for dx, dy in offsets
    ]


@jax.custom_vjp
@jax.jit
def blur_3x3(image: Image) -> Image:
    """Blurs with [1, 2, 1] / 4 along both axes."""
    for axis in (1, 2):
        before, after = (
            _gather_axis(image, jnp.arange(image.shape[axis]) + d, axis) for d in (-1, 1)
        )
        image = materialise((before + after + 2 * image) / 4)
    return image


# With edges repeated, this blur is its own transpose.
blur_3x3.defvjp(lambda image: (blur_3x3(image), None), lambda _, cotangent: (blur_3x3(cotangent),))


def add_wide_blurs(image: Image, tail: float, octaves: int = 16) -> Image:
    """The image plus blurs of doubling width, where octave k has weight `tail` ** k."""
    if not octaves or max(get_size(image)) == 1:
        return image
    return image + tail * upsample_2x(
        add_wide_blurs(downsample_2x(image), tail, octaves - 1), get_size(image)
    )


def space_to_depth(image: Image) -> Float[Array, "n ceil(h/2) ceil(w/2) 4*c"]:
    """Stacks the pixels of each 2x2 block along the channel axis."""
    for axis in (1, 2):
        if image.shape[axis] % 2:
            image = jnp.concatenate([image, jax.lax.slice_in_dim(image, -1, None, axis=axis)], axis)
    batch, height, width, channels = image.shape
    cells = image.reshape(batch, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    return cells.reshape(batch, height // 2, width // 2, 4 * channels)


def depth_to_space(cells: Image, size: Size) -> Float[Array, "n height width c/4"]:
    """The inverse of `space_to_depth` for an image of `size`."""
    batch, height, width, channels = cells.shape
    image = cells.reshape(batch, height, width, 2, channels // 2).swapaxes(2, 3)
    return image.reshape(batch, 2 * height, 2 * width, channels // 4)[:, : size[0], : size[1]]


def _get_even_padding(size: Size) -> tuple[tuple[int, int], ...]:
    return (0, 0), (0, size[0] % 2), (0, size[1] % 2), (0, 0)
