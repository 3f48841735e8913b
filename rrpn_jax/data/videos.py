"""Video frames as RGB arrays."""

from collections.abc import Iterator
from pathlib import Path

from av.video import VideoFrame

from rrpn_jax.image.files import resize_image
from rrpn_jax.image.frame import Frame
from rrpn_jax.video.filters import apply_display_matrix, get_display_matrix
from rrpn_jax.video.input.reader import open_video, to_rgb


def to_display_rgb(frame: VideoFrame) -> Frame:
    """`frame` in RGB, rotated and flipped by its display matrix."""
    return to_rgb(apply_display_matrix(frame, get_display_matrix(frame)))


def read_video_frames(path: Path) -> Iterator[Frame]:
    """A video's frames as displayed, all scaled to the size of the first."""
    size = None
    with open_video(path) as video:
        for image in map(to_display_rgb, video.frames()):
            size = size or image.shape[:2]
            yield resize_image(image, *size)
