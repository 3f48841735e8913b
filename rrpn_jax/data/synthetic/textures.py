"""Textures for generated scenes: crops of photographs, or noise where there are none."""

import itertools
import logging
import string
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from rrpn_jax.errors import InputError
from rrpn_jax.files import find_files
from rrpn_jax.image.checks import check_image
from rrpn_jax.image.files import IMAGE_SUFFIXES, crop_square, decode_image, resize_image
from rrpn_jax.image.frame import Frame

log = logging.getLogger(__name__)

# Photographs are only cropped, so they may exceed the limit for frames.
MAX_PHOTOGRAPH_PIXELS = 160_000_000
# Textures are stored enlarged, so that bilinear sampling blurs every frame of a scene alike.
OVERSAMPLING = 2


def find_photographs(stills: str | None, option: str) -> list[Path]:
    photographs = find_files(Path(stills), IMAGE_SUFFIXES) if stills else []
    if stills and not photographs:
        raise InputError(f"{option}: no JPEG, PNG or WebP file is in {stills}")
    return photographs


def make_textures(
    photographs: list[Path],
    count: int,
    size: int,
    rng: np.random.Generator,
    cartoon_share: float = 0.0,
) -> UInt8[np.ndarray, "count oversampled oversampled 3"]:
    side = OVERSAMPLING * size
    textures = np.empty((count, side, side, 3), np.uint8)
    shuffled = [photographs[index] for index in rng.permutation(len(photographs))]
    chosen = _select_intact_photographs(shuffled, count)
    for turn in range(len(chosen) or 1):
        photograph = decode_image(chosen[turn].read_bytes(), str(chosen[turn])) if chosen else None
        for texture in textures[turn :: len(chosen) or 1]:
            if photograph is None:
                tile = _make_noise(size, rng)
            else:
                tile = crop_square(
                    photograph, (rng.random(), rng.random()), 3 ** rng.random(), size
                )
            if cartoon_share and rng.random() < cartoon_share:
                tile = _make_cartoon(tile, rng)
            texture[:] = cv2.resize(tile, (side, side), interpolation=cv2.INTER_LANCZOS4)
    return textures


def _select_intact_photographs(paths: list[Path], count: int) -> list[Path]:
    """The first `count` intact files. Pools refill during training, so one bad file is skipped."""
    errors = []

    def is_intact(path: Path) -> bool:
        try:
            check_image(path.read_bytes(), str(path), MAX_PHOTOGRAPH_PIXELS)
        except InputError as error:
            errors.append(error)
            return False
        return True

    selected = list(itertools.islice(filter(is_intact, paths), count))
    if errors and not selected:
        raise errors[0]
    for error in errors:
        log.warning("skipped %s", error)
    return selected


def _make_cartoon(tile: Frame, rng: np.random.Generator) -> Frame:
    """A few flat colours in the tile's shapes, and lettering: motion that only edges show."""
    size, colours = len(tile), rng.integers(2, 7)
    # Drawn at twice the size, so that its edges fall between pixels as a camera's do.
    shade = cv2.resize(tile.mean(axis=-1), (2 * size, 2 * size), interpolation=cv2.INTER_CUBIC)
    shade = cv2.GaussianBlur(shade, (0, 0), rng.uniform(1, 8))
    bands = np.digitize(shade, np.quantile(shade, np.sort(rng.random(colours - 1))))
    palette = 255 * rng.random((colours, 1)) ** 1.5 + rng.normal(0, 30, (colours, 3))
    image = palette.clip(0, 255).astype(np.uint8)[bands]
    for _ in range(rng.integers(8)):
        word = "".join(rng.choice([*string.ascii_letters, *string.digits], rng.integers(1, 9)))
        origin, colour = rng.integers(2 * size, size=2).tolist(), rng.integers(256, size=3).tolist()
        scale = rng.uniform(0.8, 3)
        cv2.putText(image, word, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, round(2 * scale))
    return resize_image(image, size, size)


def _make_noise(size: int, rng: np.random.Generator) -> Frame:
    """Coloured noise with detail at every scale."""
    octaves = [
        cv2.resize(rng.normal(size=(cells, cells, 3)), (size, size), interpolation=cv2.INTER_CUBIC)
        for cells in 2 ** np.arange(1, size.bit_length() - 1)
    ]
    return (127.5 + 127.5 * np.tanh(np.mean(octaves, axis=0) * 2)).astype(np.uint8)
