"""FFmpeg's filters: deinterlacing, rotation and GIF palettes."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type as SideDataType
from av.video import VideoFrame

log = logging.getLogger(__name__)


def run_graph(graph: Graph, frame: Any) -> Iterator[Any]:
    """Pushes `frame` (None flushes), and yields the available output frames."""
    graph.push(frame)
    while True:
        try:
            yield graph.pull()
        except av.BlockingIOError, av.EOFError:
            return


def deinterlace_frames(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """One frame per field pair, at the first field's time. Progressive frames pass through."""
    for _, same_format in itertools.groupby(frames, lambda f: (f.width, f.height, f.format.name)):
        graph = None
        for frame in same_format:
            if frame.interlaced_frame and graph is None:
                log.info("deinterlacing")
                graph = _create_filter_chain(frame, ("bwdif", "mode=send_frame:deint=interlaced"))
            yield from run_graph(graph, frame) if graph else [frame]
        if graph:
            yield from run_graph(graph, None)


def get_display_matrix(frame: VideoFrame) -> list[int] | None:
    matrix = get_side_data(frame).get(SideDataType.DISPLAYMATRIX)
    return np.frombuffer(matrix, np.int32).tolist() if matrix else None


def get_side_data(frame: VideoFrame) -> dict[SideDataType, bytes]:
    return {data_type: bytes(frame.side_data[data_type]) for data_type in frame.side_data}


def apply_display_matrix(frame: VideoFrame, matrix: list[int] | None) -> VideoFrame:
    """Rotates and flips the pixels, for outputs that cannot store a display matrix."""
    a, b, _, c, d = (matrix or [1, 0, 0, 0, 1])[:5]
    is_transposed = abs(b) > abs(a)
    x_scale, y_scale = (c, b) if is_transposed else (a, d)
    specs = [("transpose", "cclock_flip")] * is_transposed
    specs += [("hflip", "")] * (x_scale < 0) + [("vflip", ""), ("copy", "")] * (y_scale < 0)
    if not specs:
        return frame
    graph = _create_filter_chain(frame, *specs, ("sidedata", "delete:DISPLAYMATRIX"))
    return next(run_graph(graph, frame))


def apply_palette(frame: VideoFrame) -> VideoFrame:
    """Quantizes to a per-frame 255-colour palette. Ordered dithering is stable between frames."""
    graph = Graph()
    source, split = _add_buffer_source(graph, frame), graph.add("split")
    palette, use = graph.add("palettegen"), graph.add("paletteuse", "dither=bayer:bayer_scale=5")
    graph.link_nodes(source, split, use, graph.add("buffersink"))
    split.link_to(palette, 1, 0)
    palette.link_to(use, 0, 1)
    graph.configure()
    return next(itertools.chain(run_graph(graph, frame), run_graph(graph, None)))


def _create_filter_chain(template: VideoFrame, *specs: tuple[str, str]) -> Graph:
    graph = Graph()
    filters = [graph.add(name, arguments or None) for name, arguments in specs]
    graph.link_nodes(_add_buffer_source(graph, template), *filters, graph.add("buffersink"))
    graph.configure()
    return graph


def _add_buffer_source(graph: Graph, template: VideoFrame) -> Any:
    return graph.add(
        "buffer",
        video_size=f"{template.width}x{template.height}",
        pix_fmt=template.format.name,
        time_base=str(template.time_base or 1),
        colorspace=str(int(template.colorspace)),
        range=str(int(template.color_range)),
    )
