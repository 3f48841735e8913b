"""The interpolators that the quality benchmarks compare, behind one interface."""

import itertools
from collections.abc import Callable, Sequence

import av
import cv2
import numpy as np
from peers import load_rife_for_frames

import rrpn_jax
from rrpn_jax.image.frame import Frame
from rrpn_jax.video.filters import run_graph
from rrpn_jax.video.input.reader import to_rgb

DEFAULT_METHODS = ("fast", "best", "RIFE")
# Maps frames to the midpoint frame of each consecutive pair.
Method = Callable[[Sequence[Frame]], list[Frame]]


def load_method(name: str) -> Method:
    """`name` is RIFE, DIS, minterpolate, or anything that `rrpn_jax.load` accepts."""
    match name:
        case "RIFE":
            return _apply_pairwise(load_rife_for_frames())
        case "DIS":
            return _apply_pairwise(_interpolate_with_dis_flow)
        case "minterpolate":
            return _run_minterpolate
    return _apply_pairwise(rrpn_jax.load(name).interpolate)


def _apply_pairwise(middle: Callable[[Frame, Frame], Frame]) -> Method:
    return lambda frames: [middle(*pair) for pair in itertools.pairwise(frames)]


def _interpolate_with_dis_flow(first: Frame, last: Frame) -> Frame:
    """OpenCV's medium preset in both directions; averages the two frames warped to t=0.5."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    gray_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (first, last)]
    half = (dis.calc(*gray_frames, None) - dis.calc(*gray_frames[::-1], None)) / 4
    pixels = np.dstack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in half.shape[1::-1])))
    warped = [
        cv2.remap(
            np.float32(frame), coordinates, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        for frame, coordinates in ((first, pixels - half), (last, pixels + half))
    ]
    return np.uint8(np.round(sum(warped) / 2))


def _run_minterpolate(frames: Sequence[Frame]) -> list[Frame]:
    """FFmpeg's filter at the settings that score best, in YUV 4:4:4."""
    (height, width, _), graph = frames[0].shape, av.filter.Graph()
    graph.link_nodes(
        graph.add("buffer", f"video_size={width}x{height}:pix_fmt=rgb24:time_base=1"),
        graph.add("format", "yuv444p"),
        graph.add("minterpolate", "fps=2:mc_mode=aobmc:me_mode=bidir:scd=none"),
        graph.add("buffersink"),
    ).configure()
    predicted = []
    # The filter needs a frame beyond each pair.
    for index, array in enumerate([*frames, frames[-1]]):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array))
        frame.pts = index
        predicted += run_graph(graph, frame)
    return [to_rgb(frame) for frame in predicted[1 : 2 * len(frames) - 2 : 2]]
