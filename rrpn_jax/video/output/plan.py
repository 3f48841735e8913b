"""The conversion of input frames to one output's encoding, and its losses."""

import functools
import logging
from collections.abc import Iterable, Iterator
from fractions import Fraction

import cv2
from av.sidedata.sidedata import Type as SideDataType
from av.video import VideoFrame

from rrpn_jax.video import filters, pixels
from rrpn_jax.video.input.sources import Source
from rrpn_jax.video.output import colour
from rrpn_jax.video.output.formats import H26X, Container, Quality, choose_encoding
from rrpn_jax.video.temporal.interpolation import InputFrame
from rrpn_jax.video.temporal.timing import Span, iter_spans

log = logging.getLogger(__name__)

_HDR_SIDE_DATA = {SideDataType.MASTERING_DISPLAY_METADATA, SideDataType.CONTENT_LIGHT_LEVEL}
_DROPPED_SIDE_DATA = {"DOVI_METADATA", "DYNAMIC_HDR_PLUS", "ICC_PROFILE", "SPHERICAL", "STEREO3D"}


class EncodingPlan:
    """The output's encoding and conversions, determined by the first frame.

    Attributes:
        template: The first frame, at the working size and planar format.
        matrix, aspect: The output's display matrix and pixel aspect ratio.
    """

    def __init__(
        self, first: VideoFrame, source: Source, container: Container, quality: Quality
    ) -> None:
        aspect = source.aspect
        self.matrix, self.aspect = filters.get_display_matrix(first), aspect
        self._container, self._applied_matrix = container, None
        if self.matrix and not container.audio:
            self.aspect = 1 / aspect if abs(self.matrix[1]) > abs(self.matrix[0]) else aspect
            self._applied_matrix, self.matrix = self.matrix, None
        self._first_frame = filters.apply_display_matrix(first, self._applied_matrix)
        self.encoding = choose_encoding(self._first_frame, container, quality)
        format = pixels.get_planar_format(self.encoding.pixel_format) or ""
        is_lossless = quality.lossless or not quality.crf
        options = colour.choose_scale_options(self._first_frame, self.encoding, is_lossless)
        self._convert_colour = colour.create_converter(options, format)
        converted = self._convert_colour(self._first_frame)
        self.template = pixels.reformat_frame(converted, converted.width, converted.height, format)
        self.format_info = pixels.get_format_info(self.template.format.name)

    def log_losses(self) -> None:
        frame, encoding, muxer = self._first_frame, self.encoding, self._container.muxer
        source = pixels.get_format_info(frame.format.name)
        side_data_types = filters.get_side_data(frame).keys()
        losses = pixels.measure_losses(source, self.format_info)
        lost = [name for name, amount in losses.items() if amount]
        is_tone_mapped = colour.is_srgb_compatible(self.template) > colour.is_srgb_compatible(frame)
        if is_tone_mapped:
            log.warning("converting to sRGB: %s stores no transfer or primaries", encoding.encoder)
        elif _HDR_SIDE_DATA & side_data_types and encoding.encoder not in (*H26X, "libsvtav1"):
            lost.append("HDR metadata")
        lost += sorted(entry.name for entry in side_data_types if entry.name in _DROPPED_SIDE_DATA)
        if tags := colour.list_dropped_tags(self.template, encoding):
            lost.append(f"colour tags ({', '.join(tags)})")
        if muxer == "gif":
            lost.append("colours (255 per frame)")
        if lost:
            names = frame.format.name, encoding.pixel_format, muxer
            log.warning("%s as %s in %s loses %s", *names, ", ".join(lost))

    def iter_spans(
        self, frames: Iterable[VideoFrame], rate: Fraction
    ) -> Iterator[Span[InputFrame]]:
        template, sizes = self.template, {(self._first_frame.width, self._first_frame.height)}

        @functools.lru_cache(maxsize=1)
        def prepare_frame(frame: VideoFrame) -> InputFrame:
            frame = filters.apply_display_matrix(frame, self._applied_matrix)
            if (size := (frame.width, frame.height)) not in sizes:
                sizes.add(size)
                log.warning("scaling frames of %dx%d to the first frame's size", *size)
            frame = self._convert_colour(frame)
            frame = pixels.reformat_frame(
                frame, template.width, template.height, template.format.name
            )
            planes, scale = pixels.get_planes(frame), 2.0 ** (8 - self.format_info.bits)
            planes_8bit = [cv2.convertScaleAbs(plane, alpha=scale) for plane in planes[:3]]
            return InputFrame(frame, planes, planes_8bit)

        for frame, next_frame, start, end in iter_spans(frames, rate):
            yield Span(
                prepare_frame(frame), prepare_frame(next_frame) if next_frame else None, start, end
            )
