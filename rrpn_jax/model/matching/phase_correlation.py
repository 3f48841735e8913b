"""Dominant translations by phase correlation, which resolves repeating patterns such as text."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from rrpn_jax.model.features.lucas_kanade import compute_luma
from rrpn_jax.model.level import Frames
from rrpn_jax.ops.resample import Size, get_size

MAX_FFT_PIXELS = 250_000
PEAK_COUNT = 3
# A peak suppresses the others within this many pixels.
SUPPRESSION_RADIUS = 2

Spectrum = Complex[Array, "n h w/2+1"]


class Translations(NamedTuple):
    """From the first frame to the last, by descending score in [0, 1]."""

    motion: Float[Array, "n peaks 2"]
    score: Float[Array, "n peaks"]


def compute_spectrum(frames: Frames) -> Spectrum:
    """The Fourier transform of the zero-mean luma, under the square root of a Hann window."""
    rows, columns = (jnp.hanning(side + 2)[1:-1] for side in get_size(frames))
    luma = compute_luma(frames)[..., 0]
    return jnp.fft.rfft2(
        jnp.sqrt(rows[:, None] * columns) * (luma - luma.mean((1, 2), keepdims=True))
    )


def find_translations(first: Spectrum, last: Spectrum, size: Size) -> Translations:
    """The PEAK_COUNT highest peaks, in pixels of the transformed frames, whose size is `size`."""
    cross_power = last * first.conj()
    # The low-pass filter widens each peak, so that a parabola fits it.
    fy, fx = jnp.fft.fftfreq(size[0])[:, None], jnp.fft.rfftfreq(size[1])
    low_pass = (jnp.cos(jnp.pi * fy) * jnp.cos(jnp.pi * fx)) ** 2
    surfaces = 4 * jnp.fft.irfft2(low_pass * cross_power / (jnp.abs(cross_power) + 1e-3), size)
    return jax.vmap(_find_peaks)(surfaces)


def _find_peaks(surface: Float[Array, "h w"]) -> Translations:
    height, width = surface.shape
    dy, dx = ((jnp.arange(side) + side // 2) % side - side // 2 for side in surface.shape)
    motions, scores, remaining = [], [], surface
    for _ in range(PEAK_COUNT):
        y, x = jnp.divmod(remaining.argmax(), width)
        peak = surface[y, x]
        offset_x = _fit_parabola(surface[y, x - 1], peak, surface[y, (x + 1) % width])
        offset_y = _fit_parabola(surface[y - 1, x], peak, surface[(y + 1) % height, x])
        motions.append(jnp.stack([dx[x] + offset_x, dy[y] + offset_y]))
        scores.append(peak)
        distance = jnp.maximum(jnp.abs(dy - dy[y])[:, None], jnp.abs(dx - dx[x]))
        remaining = jnp.where(distance <= SUPPRESSION_RADIUS, -1, remaining)
    return Translations(jnp.stack(motions), jnp.stack(scores).clip(0, 1))


def _fit_parabola(before: Array, peak: Array, after: Array) -> Array:
    """The vertex of the parabola through samples at -1, 0 and 1."""
    return ((after - before) / (2 * jnp.maximum(2 * peak - before - after, 1e-6))).clip(-0.5, 0.5)
