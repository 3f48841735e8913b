"""Image files and video frames as RGB arrays, and square crops of them."""

from pathlib import Path

import cv2
import numpy as np

from rrpn_jax.errors import InputError
from rrpn_jax.image.checks import check_image
from rrpn_jax.image.frame import Frame

IMAGE_SUFFIXES = frozenset({".jpeg", ".jpg", ".png", ".webp"})


def read_image(path: Path) -> Frame:
    content = path.read_bytes()
    check_image(content, str(path))
    return decode_image(content, str(path))


def read_image_pair(first_path: Path, last_path: Path) -> tuple[Frame, Frame]:
    first, last = read_image(first_path), read_image(last_path)
    if first.shape != last.shape:
        sizes = " and ".join(f"{image.shape[1]}x{image.shape[0]}" for image in (first, last))
        raise InputError(f"{first_path} and {last_path}: the frames differ in size: {sizes}")
    return first, last


def decode_image(content: bytes, name: str) -> Frame:
    """Decodes content that has passed `check_image`, or a record's checksum."""
    image = (
        cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB) if content else None
    )
    if image is None:
        raise InputError(f"{name}: cannot be read as an image")
    return image


def encode_image(image: Frame, jpeg_quality: int | None = None) -> bytes:
    """PNG, or JPEG without chroma subsampling if `jpeg_quality` is given."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if jpeg_quality is None:
        return cv2.imencode(".png", bgr)[1].tobytes()
    no_subsampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    options = [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality, *no_subsampling]
    return cv2.imencode(".jpg", bgr, options)[1].tobytes()


def resize_image(image: Frame, height: int, width: int) -> Frame:
    interpolation = cv2.INTER_AREA if image.shape[0] >= height else cv2.INTER_CUBIC
    return cv2.resize(image, (width, height), interpolation=interpolation)


def scale_size_to_short_side(image: Frame, side: int) -> tuple[int, int]:
    height, width = image.shape[:2]
    return round(height * side / min(height, width)), round(width * side / min(height, width))


def crop_square(image: Frame, centre: tuple[float, float], shrink: float, size: int) -> Frame:
    """A `size`-pixel square near `centre` (y, x in [0, 1]), downscaled by at most `shrink`."""
    side = min(round(size * shrink), *image.shape[:2])
    top, left = (
        min(max(round(fraction * length - side / 2), 0), length - side)
        for fraction, length in zip(centre, image.shape, strict=False)
    )
    return resize_image(image[top : top + side, left : left + side], size, size)
