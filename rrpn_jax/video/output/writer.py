"""Atomic writing of a video file or an image sequence."""

import contextlib
import itertools
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
from av.container import OutputContainer
from av.video import VideoFrame
from av.video.frame import PictureType

from rrpn_jax.errors import InputError
from rrpn_jax.files import check_output, create_temporary_directory, publish_files, write_atomically
from rrpn_jax.video.filters import apply_palette
from rrpn_jax.video.input.reader import STANDARD_STREAM
from rrpn_jax.video.output.formats import Encoding, get_container, get_muxer_options
from rrpn_jax.video.pixels import reformat_frame

_SEQUENCE_PATTERN = re.compile(r"(.*)%(0\d|)d(.*)", re.DOTALL)


def is_sequence(path: Path) -> bool:
    """Whether the name is an image sequence pattern, such as `frames/%06d.png`."""
    return get_container(path).is_images and bool(_SEQUENCE_PATTERN.fullmatch(path.name))


def check_target(path: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """`inputs` are the input files, and the directory if they were listed from one."""
    if path == STANDARD_STREAM:
        if sys.stdout is None:
            raise InputError("standard output is closed")
        if sys.stdout.isatty():
            raise InputError("standard output is a terminal; pipe it into a program or a file")
        return
    outputs = _list_sequence_files(path) if is_sequence(path) else [path]
    input_identities = _get_file_ids(inputs)
    if input_identities & _get_file_ids(outputs):
        raise InputError(f"{path}: the output is the input; choose another name")
    if get_container(path).is_images and input_identities & _get_file_ids([path.parent]):
        raise InputError(f"{path.parent}: is the input directory; choose another for the output")
    for output in outputs:
        check_output(output, overwrite)


@contextlib.contextmanager
def create_video(
    path: Path,
    options: dict[str, str] | None = None,
    aspect: Fraction = Fraction(1),
    overwrite: bool = False,
) -> Iterator[OutputContainer]:
    container = get_container(path)
    options = get_muxer_options(container.muxer) | (options or {})
    if container.muxer in ("mov", "mp4"):
        # Playback can then start before the download completes.
        options["movflags"] = f"{options.get('movflags', '')}+faststart"
    try:
        with (
            _open_destination(path, aspect, overwrite) as destination,
            av.open(destination, "w", container.muxer, container_options=options) as output,
        ):
            yield output
    except (av.FFmpegError, OSError) as error:
        # After a failed write, closing also fails, with an error that omits the cause.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise InputError(f"{path}: cannot be written ({cause.strerror})") from error


class _Y4mWriter:
    """Puts the pixel aspect ratio in the header, for which PyAV has no setting."""

    def __init__(self, file: BinaryIO, aspect: Fraction) -> None:
        self._file, self._aspect = file, b" A%d:%d" % aspect.as_integer_ratio()

    def write(self, content: bytes) -> int:
        self._file.write(content.replace(b" A0:0", self._aspect, 1) if self._aspect else content)
        self._file.flush()
        self._aspect = b""
        return len(content)


@contextlib.contextmanager
def _open_destination(path: Path, aspect: Fraction, overwrite: bool) -> Iterator[str | _Y4mWriter]:
    """The temporary destination that FFmpeg writes to."""
    if path == STANDARD_STREAM:
        yield _Y4mWriter(sys.stdout.buffer, aspect)
    elif get_container(path).muxer == "yuv4mpegpipe":
        with write_atomically(path, overwrite) as temporary_path, temporary_path.open("wb") as file:
            yield _Y4mWriter(file, aspect)
    elif not get_container(path).is_images:
        with write_atomically(path, overwrite) as temporary_path:
            yield f"file:{temporary_path}"
    else:
        with create_temporary_directory(path if path.parent.is_dir() else path.parent) as directory:
            yield f"file:{str(directory).replace('%', '%%')}/%d"
            _publish_images(directory, path, overwrite)


def _publish_images(directory: Path, path: Path, overwrite: bool) -> None:
    images = sorted(directory.iterdir(), key=lambda image: int(image.name))
    if not (match := _SEQUENCE_PATTERN.fullmatch(path.name)):
        # Two input frames yield four output frames; index 1 is the midpoint.
        if len(images) != 4:
            raise InputError(
                f"{path}: one image needs exactly two input frames; write %06d{path.suffix}"
            )
        with write_atomically(path, overwrite) as temporary_path:
            shutil.copyfile(images[1], temporary_path)
        return
    path.parent.mkdir(exist_ok=True)
    targets = (path.with_name(f"{match[1]}{i:{match[2]}d}{match[3]}") for i in itertools.count())
    sources = {target: image for image, target in zip(images, targets, strict=False)}
    previous = [target for target in sources if overwrite and target.is_file()]
    # Also remove the remaining frames of an older, longer sequence, up to the first index gap.
    if previous[-1:] == [*sources][-1:]:
        previous += itertools.takewhile(Path.is_file, targets)
    publish_files(sources, previous)


def _list_sequence_files(path: Path) -> list[Path]:
    """The existing files that match the sequence pattern."""
    match = _SEQUENCE_PATTERN.fullmatch(path.name)
    assert match
    pattern = re.compile(rf"{re.escape(match[1])}([0-9]+){re.escape(match[3])}")
    matches = (pattern.fullmatch(file.name) for file in path.parent.glob("*"))
    return [path.with_name(m[0]) for m in matches if m and m[1] == f"{int(m[1]):{match[2]}d}"]


def _get_file_ids(paths: Sequence[Path]) -> set[tuple[int, int]]:
    return {(path.stat().st_dev, path.stat().st_ino) for path in paths if path.exists()}


class VideoTrack:
    """Encodes frames that have the size and colours of `template`."""

    def __init__(
        self,
        output: OutputContainer,
        encoding: Encoding,
        template: VideoFrame,
        rate: Fraction,
        time_base: Fraction,
    ) -> None:
        self.stream = encoding.add_stream(output, template, rate)
        self._output, self._encoding, self._time_base = output, encoding, time_base
        # The time from each frame in the encoder to the next, by timestamp.
        self._durations: dict[int | None, int] = {}
        codec = self.stream.codec_context
        codec.colorspace, codec.color_range = template.colorspace, template.color_range
        codec.color_primaries, codec.color_trc = template.color_primaries, template.color_trc
        codec.chroma_sample_location = template.chroma_location
        codec.time_base = self.stream.time_base = time_base

    def write(self, frame: VideoFrame, time: Fraction, duration: Fraction) -> None:
        frame = reformat_frame(frame, frame.width, frame.height, self._encoding.pixel_format)
        if self._encoding.encoder == "gif":
            frame.pts = 0
            frame = apply_palette(frame)
        frame.time_base, frame.pts = self._time_base, round(time / self._time_base)
        # The encoder would otherwise reuse the decoded frame's I, P or B type.
        frame.pict_type = PictureType.NONE
        self._durations[frame.pts] = round(duration / self._time_base)
        self._encode_frame(frame)

    def finish(self) -> None:
        self._encode_frame(None)

    def _encode_frame(self, frame: VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            # MP4 ends the track where the last packet ends, and the encoder sets no duration.
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)
