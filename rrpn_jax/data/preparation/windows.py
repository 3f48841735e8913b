"""One video, split into windows of consecutive frames that are accepted or rejected."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rrpn_jax.data import motion
from rrpn_jax.data.videos import to_display_rgb
from rrpn_jax.errors import InputError
from rrpn_jax.image.files import resize_image, scale_size_to_short_side
from rrpn_jax.image.frame import Frame
from rrpn_jax.limits import check_frame_size, check_integer
from rrpn_jax.video.input.reader import decode_video
from rrpn_jax.video.temporal.cuts import is_cut

KEPT, STILL, CUT, REPEAT = VERDICTS = ("kept", "little motion", "cut", "repeat or jump")
# Without `short_side`, larger frames are scaled down to this, and smaller ones keep their size.
DEFAULT_MAX_SHORT_SIDE = 480


@dataclasses.dataclass(frozen=True)
class WindowSettings:
    """How videos become examples. `rrpn prepare --help` explains each field."""

    window: int = 3
    short_side: int | None = None
    min_motion: float = 2.0
    jpeg: int | None = None

    def __post_init__(self) -> None:
        check_integer("window", self.window, 3, 17)
        if self.short_side is not None:
            check_integer("the short side", self.short_side, 16, 2160)
        if self.jpeg is not None:
            check_integer("JPEG quality", self.jpeg, 1, 100)
        if not self.min_motion >= 0:
            raise InputError(f"the least motion must be 0 or more, not {self.min_motion}")


class Window(NamedTuple):
    start: int
    frames: list[Frame]
    verdict: str


def read_windows(path: Path, settings: WindowSettings) -> Iterator[Window]:
    """Each window begins on the last frame of the one before."""
    recent: collections.deque[Frame] = collections.deque(maxlen=settings.window)
    size = None
    for start, frame in enumerate(decode_video(path), 1 - settings.window):
        image = to_display_rgb(frame)
        short_side = settings.short_side or min(DEFAULT_MAX_SHORT_SIDE, *image.shape[:2])
        size = size or scale_size_to_short_side(image, short_side)
        check_frame_size(*size)
        recent.append(resize_image(image, *size))
        if start >= 0 and start % (settings.window - 1) == 0:
            yield Window(start, list(recent), judge(list(recent), settings.min_motion))


def judge(frames: list[Frame], min_motion: float) -> str:
    thumbnails = [motion.thumbnail(frame) for frame in frames]
    steps = list(itertools.pairwise(thumbnails))
    if any(is_cut(*step) for step in steps):
        return CUT
    if motion.measure_motion(thumbnails[0], thumbnails[-1], frames[0].shape) < min_motion:
        return STILL
    # This also drops a jump cut between similar shots, which flow can partly explain.
    changes = [motion.change(*step) for step in steps]
    return KEPT if max(changes) < motion.UNEVEN * min(changes) else REPEAT
