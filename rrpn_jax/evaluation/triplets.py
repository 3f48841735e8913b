"""Test triplets: from a benchmark's directory, a prepared set, or by dropping frames of videos."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from av.video import VideoFrame

from rrpn_jax.data import motion
from rrpn_jax.data.layouts import find_examples
from rrpn_jax.data.prepared import PreparedSet, Windows, is_prepared
from rrpn_jax.data.videos import to_display_rgb
from rrpn_jax.errors import InputError
from rrpn_jax.image.files import decode_image, read_image
from rrpn_jax.image.frame import Frame
from rrpn_jax.video.input.reader import decode_video, find_videos


class Triplet(NamedTuple):
    """`split` is set where a benchmark is scored in parts."""

    name: str
    first: Frame
    middle: Frame
    last: Frame
    t: float = 0.5
    split: str = ""

    def motion(self) -> float:
        """The 95th percentile of flow magnitude from `first` to `last`, in pixels."""
        first, last = map(motion.thumbnail, (self.first, self.last))
        return motion.measure_motion(first, last, self.first.shape)


@dataclasses.dataclass(frozen=True)
class Selection:
    """Which of a source's triplets to score.

    Attributes:
        starts: The first frames of each video's triplets, from 0; by default, every second frame.
        split: A part of a benchmark or prepared set; by default, every test split.
        min_motion: Excludes triplets that move less than this many pixels.
        gap: The even index difference of a video triplet's first and last frames; by default, 2.
    """

    starts: tuple[int, ...] | None = None
    split: str | None = None
    min_motion: float = 0.0
    gap: int | None = None


# Decodes a triplet on demand.
TripletReader = Callable[[], Triplet]


def read_triplets(
    source: str | Path, selection: Selection | None = None, only: Collection[int] | None = None
) -> Iterator[Triplet]:
    """The triplets in a fixed order. With `only`, just those at these positions are read."""
    selection, selected_count = selection or Selection(), 0
    for position, read in enumerate(_find_readers(source, selection)):
        if only is None or position in only:
            triplet = read()
            if not triplet.first.shape == triplet.middle.shape == triplet.last.shape:
                raise InputError(f"{source}: the three frames of {triplet.name} differ in size")
            if not selection.min_motion or triplet.motion() >= selection.min_motion:
                selected_count += 1
                yield triplet
    if only is None and not selected_count:
        raise InputError(f"{source}: no triplet moves {selection.min_motion:g} pixels or more")


def count_triplets(source: str | Path, selection: Selection) -> int:
    """The triplet count before the motion filter."""
    return sum(1 for _ in _find_readers(source, selection))


def _find_readers(source: str | Path, selection: Selection) -> Iterator[TripletReader]:
    path, prepared = Path(source), is_prepared(source)
    examples = find_examples(path) if path.is_dir() and not prepared else []
    if (prepared or examples) and selection.starts is not None:
        raise InputError(f"{source}: starting frames apply to videos, and this holds images")
    if (prepared or examples) and selection.gap is not None:
        raise InputError(f"{source}: --gap applies to videos, and this holds images")
    if prepared:
        return _list_prepared_readers(PreparedSet(source), selection.split or "test")
    if examples:
        splits = list(dict.fromkeys(example.split for example in examples))
        requested = [selection.split] if selection.split else [s for s in splits if s != "train"]
        if not set(requested) & set(splits):
            missing = selection.split or "test"
            raise InputError(f"{source}: has no split {missing}, only {', '.join(splits)}")
        return (
            functools.partial(_read_triplet, name, read_image, paths, split * (len(requested) > 1))
            for name, split, paths in examples
            if split in requested
        )
    videos = find_videos(path) if path.is_dir() else [path]
    if not videos:
        raise InputError(f"{source}: holds no video, prepared set or known benchmark")
    if selection.split:
        raise InputError(f"{source}: videos have no splits")
    root = path if path.is_dir() else path.parent
    return (
        read
        for v in videos
        for read in _list_video_readers(v, root, selection.starts, selection.gap or 2)
    )


def _read_triplet(
    name: str, read: Callable[[Any], Frame], frames: Sequence[Any], split: str = ""
) -> Triplet:
    first, middle, last = map(read, frames)
    return Triplet(name, first, middle, last, split=split)


def _list_prepared_readers(prepared: PreparedSet, split: str) -> Iterator[TripletReader]:
    """Each inner frame of a window is a ground truth, at its own `t`."""

    def read(windows: Windows, index: int, inner: int) -> Triplet:
        name, frames = windows[index]
        first, middle, last = (decode_image(frames[k], name) for k in (0, inner, -1))
        suffix = f"+{inner}" if len(frames) > 3 else ""
        return Triplet(name + suffix, first, middle, last, inner / (len(frames) - 1))

    windows = prepared.windows(split)
    index_pairs = itertools.product(range(len(windows)), range(1, prepared.window - 1))
    return (functools.partial(read, windows, *indices) for indices in index_pairs)


def _list_video_readers(
    path: Path, root: Path, starts: Collection[int] | None, gap: int
) -> Iterator[TripletReader]:
    window: collections.deque[VideoFrame] = collections.deque(maxlen=gap + 1)
    final_start, start = max(starts or [0]), -1
    for start, frame in enumerate(decode_video(path), -gap):
        window.append(frame)
        if start >= 0 and (start % 2 == 0 if starts is None else start in starts):
            name = f"{path.relative_to(root)}:{start}"
            frames = window[0], window[gap // 2], window[gap]
            yield functools.partial(_read_triplet, name, to_display_rgb, frames)
        if starts is not None and start == final_start:
            return
    if start < final_start:
        raise InputError(
            f"{path}: too short for a triplet that starts at frame {final_start} "
            f"with a gap of {gap}"
        )
