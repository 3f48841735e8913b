"""Textures on which matching is ambiguous: text, periodic patterns and flat shading."""

import string
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Int, UInt8

from rrpn_jax.data.synthetic.textures import make_textures

# By index modulo this, a texture is text (0), periodic (1), flat-shaded (2) or unmodified.
TEXTURE_CYCLE = 10
FONTS = (
    cv2.FONT_HERSHEY_SIMPLEX,
    cv2.FONT_HERSHEY_DUPLEX,
    cv2.FONT_HERSHEY_COMPLEX,
    cv2.FONT_HERSHEY_TRIPLEX,
    cv2.FONT_HERSHEY_SCRIPT_SIMPLEX,
)
WORDS_PER_LINE = 12

Texture = UInt8[np.ndarray, "side side 3"]


def make_hard_textures(
    photographs: list[Path],
    count: int,
    size: int,
    rng: np.random.Generator,
    cartoon_share: float = 0.0,
) -> UInt8[np.ndarray, "count side side 3"]:
    """The pool of `make_textures`, with three of every `TEXTURE_CYCLE` textures redrawn."""
    textures = make_textures(photographs, count, size, rng, cartoon_share)
    for offset, draw_texture in enumerate([_draw_text, _draw_periodic, _draw_flat_shaded]):
        for texture in textures[offset::TEXTURE_CYCLE]:
            # The blur keeps hard edges from aliasing when a layer samples the texture.
            texture[:] = cv2.GaussianBlur(draw_texture(texture, rng), (0, 0), rng.uniform(0.6, 1.1))
    return textures


def _draw_contrasting_colours(rng: np.random.Generator) -> Int[np.ndarray, "2 3"]:
    """A foreground and a background: one near black, the other near white."""
    dark, light_complement = rng.integers(70, size=(2, 3)) * rng.integers(2, size=(2, 1))
    colours = np.stack([dark, 255 - light_complement])
    return colours if rng.random() < 0.4 else colours[::-1]


def _draw_text(base: Texture, rng: np.random.Generator) -> Texture:
    """Lines of random words. In half of the textures, consecutive lines share most words."""
    foreground, background = _draw_contrasting_colours(rng)
    image = np.full_like(base, background)
    characters = [*string.ascii_letters, *string.digits]
    vocabulary = ["".join(rng.choice(characters, rng.integers(2, 9))) for _ in range(60)]
    font, scale = FONTS[rng.integers(len(FONTS))], rng.uniform(0.6, 2.2)
    words, change_probability = rng.choice(vocabulary, WORDS_PER_LINE), rng.choice([0.25, 1])
    line_height = int(scale * rng.uniform(30, 55))
    for baseline in range(0, len(image) + line_height, line_height):
        is_changed = rng.random(WORDS_PER_LINE) < change_probability
        words = np.where(is_changed, rng.choice(vocabulary, WORDS_PER_LINE), words)
        line = " ".join(words[: rng.integers(3, WORDS_PER_LINE + 1)])
        thickness = max(round(scale * rng.uniform(1, 2.5)), 1)
        cv2.putText(
            image, line, (0, baseline), font, scale, foreground.tolist(), thickness, cv2.LINE_AA
        )
    return image


def _draw_periodic(base: Texture, rng: np.random.Generator) -> Texture:
    """Stripes, a grid, dots or a checkerboard with periods of 10 to 70 texels, over `base`."""
    foreground, background = _draw_contrasting_colours(rng)
    periods, duty_cycles = 10 * 7 ** rng.random((2, 1, 1)), rng.uniform(0.1, 0.5, (2, 1, 1))
    rows, columns = np.indices(base.shape[:2]) / periods % 1 < duty_cycles
    mask = [columns, columns | rows, columns & rows, columns ^ rows][rng.integers(4)]
    faded = base + rng.random() ** 2 * (background - base)
    return np.where(mask[..., None], foreground, faded).astype(np.uint8)


def _draw_flat_shaded(base: Texture, rng: np.random.Generator) -> Texture:
    """One random colour for each intensity band of `base`, with outlines half of the time."""
    intensity = cv2.GaussianBlur(base[..., 1].astype(np.float32), (0, 0), rng.uniform(2, 10))
    bands = (intensity / rng.uniform(20, 60)).astype(np.uint8)
    image = rng.integers(256, size=(16, 3), dtype=np.uint8)[bands]
    if rng.random() < 0.5:
        image[cv2.morphologyEx(bands, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0] = 10
    return image
