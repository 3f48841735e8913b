"""A job's input: a video or an image sequence."""

import collections
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from av.packet import Packet
from av.video import VideoFrame

from rrpn_jax.errors import InputError
from rrpn_jax.video.filters import apply_display_matrix, deinterlace_frames, get_display_matrix
from rrpn_jax.video.input.reader import STILL_SUFFIXES, VIDEO_SUFFIXES, Video, open_video
from rrpn_jax.video.input.stills import create_page_decoder, list_pages
from rrpn_jax.video.pixels import get_format_info, reformat_frame
from rrpn_jax.video.temporal.timing import Retiming

DEFAULT_IMAGE_RATE = Fraction(25)
_ANIMATED_SUFFIXES = frozenset({".png", ".webp"})


class Source(NamedTuple):
    """`origin` is the time of the input's first frame, where `frames` may start later than it.

    `files` ends with the directory, if the images were listed from one.
    """

    files: list[Path]
    frames: Iterator[VideoFrame]
    rate: Fraction
    duration: Fraction
    ticks_per_second: int = 1
    aspect: Fraction = Fraction(1)
    origin: Fraction | None = None
    video: Video | None = None


def are_stills(paths: Sequence[Path]) -> bool:
    """Whether the paths together are one sequence: a directory, or several images."""
    if len(paths) == 1:
        return paths[0].is_dir()
    return all(path.suffix.lower() in STILL_SUFFIXES for path in paths)


def list_videos(directory: Path) -> list[Path]:
    """The videos in `directory`, or none if it contains a longer numbered image sequence."""
    videos = _list_files(directory, VIDEO_SUFFIXES)
    video_stems = {video.stem for video in videos}
    # Posters and thumbnails are not numbered, or are named after their videos.
    sequence_lengths = collections.Counter(
        re.sub(r"\d+", "0", image.name)
        for image in _list_files(directory, STILL_SUFFIXES)
        if image.stem not in video_stems
    )
    is_sequence = max(sequence_lengths.values(), default=0) > len(videos)
    return [] if is_sequence else sorted(videos, key=_get_natural_sort_key)


def _list_files(directory: Path, suffixes: frozenset[str]) -> list[Path]:
    paths = directory.glob("[!.]*")
    return [path for path in paths if path.suffix.lower() in suffixes and not path.is_dir()]


@contextlib.contextmanager
def open_source(
    paths: Sequence[Path],
    retiming: Retiming,
    rate: Fraction | None,
    on_other_packet: Callable[[Packet], None],
) -> Iterator[Source]:
    """`rate` applies to images. Packets of a video's other streams go to `on_other_packet`."""
    if not paths or (len(paths) > 1 and not are_stills(paths)):
        raise InputError("source must be a video, a directory of images, or several images")
    if paths[0].is_dir() and (videos := list_videos(paths[0])):
        raise InputError(
            f"{paths[0]}: is not a file, and contains {len(videos)} video(s); specify one, or a "
            "directory as the output"
        )
    suffix = paths[0].suffix.lower()
    if are_stills(paths) or suffix in STILL_SUFFIXES - _ANIMATED_SUFFIXES:
        source = _open_images(_sort_images(paths), rate or DEFAULT_IMAGE_RATE, retiming)
        yield source._replace(files=[*source.files, *filter(Path.is_dir, paths)])
        return
    if suffix in _ANIMATED_SUFFIXES:
        list_pages(paths[0])  # Checks the frame size before FFmpeg probes the file.
    if rate:
        raise InputError(f"{paths[0]}: has its own timing; --input-fps is for images only")
    with open_video(paths[0]) as video:
        stream, origin = video.stream, None
        if retiming.start and stream.start_time is not None and stream.time_base:
            ticks = stream.start_time - round(video.offset / stream.time_base)
            origin = ticks * stream.time_base
        frames = deinterlace_frames(video.frames(on_other_packet, retiming.start, retiming.end))
        aspect = stream.sample_aspect_ratio or Fraction(1)
        yield Source(
            [paths[0]], frames, video.rate, video.duration,
            (stream.time_base or 1).denominator, Fraction(aspect.numerator, aspect.denominator),
            origin, video,
        )  # fmt: skip


def _sort_images(paths: Sequence[Path]) -> list[Path]:
    """Two images keep their order. More are sorted naturally, as a shell puts 10 before 9."""
    if len(paths) == 2:
        return list(paths)
    if (directory := paths[0]).is_dir():
        paths = _list_files(directory, STILL_SUFFIXES)
        if not paths:
            raise InputError(f"{directory}: is not a file, and has no PNG, JPEG or TIFF image")
        if len({path.with_suffix("") for path in paths}) < len(paths):
            raise InputError(f"{directory}: has a frame in two formats; specify the files to use")
    return sorted(paths, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    parts = re.split(r"(\d+)", str(path).casefold())
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]


def _open_images(files: list[Path], rate: Fraction, retiming: Retiming) -> Source:
    pages = [page for file in files for page in list_pages(file)]
    decode_page = create_page_decoder()
    first = max(0, int(retiming.start * rate) - 1)
    indices = range(len(pages))[first : int(retiming.end * rate) + 3 if retiming.end else None]
    # An optimiser may have stored a black frame as grey, or an opaque one without alpha.
    formats = {decode_page(pages[index]).format.name for index in indices}
    format_infos = [get_format_info(name) for name in formats]
    alpha = any(info.alpha for info in format_infos)
    is_16_bit = any(info.bits > 8 for info in format_infos)
    common_format = f"gbr{'a' * alpha}p{'16le' * is_16_bit}"

    def read_frame(index: int) -> VideoFrame:
        frame = decode_page(pages[index])
        frame = apply_display_matrix(frame, get_display_matrix(frame))
        if len(formats) > 1:
            frame = reformat_frame(frame, frame.width, frame.height, common_format)
        frame.pts, frame.duration, frame.time_base = index, 1, 1 / rate
        return frame

    return Source(files, map(read_frame, indices), rate, len(pages) / rate, origin=Fraction(0))
