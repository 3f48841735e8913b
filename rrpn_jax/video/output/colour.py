"""Conversion to the matrix, range, siting and transfer that an output's readers assume."""

import functools
from collections.abc import Callable

from av.filter import Graph
from av.video import VideoFrame

from rrpn_jax.video.filters import run_graph
from rrpn_jax.video.output.formats import Encoding
from rrpn_jax.video.pixels import get_format_info

# H.273 codes, where 0 and 2 are unspecified. A viewer that assumes sRGB displays these transfers
# (BT.709's and its aliases, gamma 2.2 and 2.8, sRGB) and primaries (BT.709, BT.601) acceptably.
_SDR_TRANSFERS = (0, 1, 2, 4, 5, 6, 7, 11, 12, 13, 14, 15)
_SDR_PRIMARIES = (0, 1, 2, 4, 5, 6, 7)
_HDR_TRANSFERS = (16, 18)
_BT601_MATRICES = (2, 5, 6)
_UNTAGGED_IMAGE_ENCODERS = ("gif", "mjpeg", "tiff")


def is_srgb_compatible(frame: VideoFrame) -> bool:
    return frame.color_trc in _SDR_TRANSFERS and frame.color_primaries in _SDR_PRIMARIES


def list_dropped_tags(frame: VideoFrame, encoding: Encoding) -> list[str]:
    """The tags of `frame` that the output cannot store, and that readers would infer wrongly."""
    dropped = []
    is_y4m = encoding.encoder == "rawvideo"
    is_yuv = get_format_info(frame.format.name).family == "yuv"
    if is_y4m and is_yuv and frame.colorspace not in _BT601_MATRICES:
        dropped.append("matrix")
    if (is_y4m or encoding.encoder in _UNTAGGED_IMAGE_ENCODERS) and not is_srgb_compatible(frame):
        dropped += ["primaries", "transfer"]
    return dropped


def choose_scale_options(frame: VideoFrame, encoding: Encoding, lossless: bool) -> dict[str, str]:
    """Options of FFmpeg's scale filter; empty if `pixels.reformat_frame` is sufficient."""
    source, target = get_format_info(frame.format.name), get_format_info(encoding.pixel_format)
    options = {}
    if target.family == "yuv" and target.chroma not in (source.chroma, (1, 1)):
        options["out_chroma_loc"] = "left"
    if target.family == "yuv" and source.family != "yuv":
        options |= {"out_color_matrix": "bt709", "out_range": "tv"}
    if encoding.encoder == "prores_ks":
        options["out_range"] = "tv"  # ProRes has no range tag.
    if encoding.encoder == "mjpeg":
        options |= {"out_color_matrix": "bt601", "out_range": "pc", "out_chroma_loc": "center"}
    if encoding.encoder == "rawvideo" and target.family == "yuv":
        # FFmpeg reads untagged video as BT.601 at any size. Players assume BT.709 for HD, so
        # there the input's own code values are the safer choice.
        is_sd = frame.width < 1280 and frame.height <= 576
        is_convertible = is_sd and is_srgb_compatible(frame) and not lossless
        if source.family != "yuv" or (is_convertible and frame.colorspace not in _BT601_MATRICES):
            options["out_color_matrix"] = "bt601"
    if encoding.encoder in _UNTAGGED_IMAGE_ENCODERS and not (lossless or is_srgb_compatible(frame)):
        options |= {"out_transfer": "iec61966-2-1", "out_primaries": "bt709", "out_range": "pc"}
        if frame.color_trc in _HDR_TRANSFERS:
            options["intent"] = "perceptual"  # The default intent clips highlights.
    return options


def create_converter(options: dict[str, str], format: str) -> Callable[[VideoFrame], VideoFrame]:
    """A function that applies the scale filter's `options`, and returns frames in `format`."""

    @functools.lru_cache(maxsize=1)
    def create_graph(**properties: str) -> Graph:
        graph = Graph()
        graph.link_nodes(
            graph.add("buffer", time_base="1", **properties),
            graph.add("scale", flags="bicubic+accurate_rnd+full_chroma_int", **options),
            graph.add("format", format),
            graph.add("buffersink"),
        ).configure()
        return graph

    def convert_frame(frame: VideoFrame) -> VideoFrame:
        graph = create_graph(
            video_size=f"{frame.width}x{frame.height}",
            pix_fmt=frame.format.name,
            colorspace=str(int(frame.colorspace)),
            range=str(int(frame.color_range)),
        )
        return next(run_graph(graph, frame))

    return convert_frame if options else lambda frame: frame
