"""The side-by-side video of the demo, which interpolates the bundled clip's odd frames."""

from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
from av.video import VideoFrame

from rrpn_jax.image.frame import Frame
from rrpn_jax.video.output.formats import Quality, choose_encoding, get_container
from rrpn_jax.video.output.writer import VideoTrack, create_video
from rrpn_jax.video.pixels import reformat_frame

DEMO_CLIP = Path(__file__).with_name("cockatoo.mp4")


def write_side_by_side(
    path: Path, output_frames: list[Frame], rate: Fraction, overwrite: bool
) -> None:
    """Writes the even-indexed frames on the left, and all `output_frames` on the right."""
    frames = []
    for index, image in enumerate(output_frames):
        left = draw_caption(output_frames[index - index % 2], f"input: {float(rate / 2):g} fps")
        right = draw_caption(image, f"rrpn-jax: {float(rate):g} fps")
        joined = VideoFrame.from_ndarray(np.hstack([left, right]))
        frames.append(reformat_frame(joined, joined.width, joined.height, "yuv420p"))
    with create_video(path, overwrite=overwrite) as output:
        encoding = choose_encoding(frames[0], get_container(path), Quality())
        video = VideoTrack(output, encoding, frames[0], rate, 1 / rate)
        for index, frame in enumerate(frames):
            video.write(frame, index / rate, 1 / rate)
        video.finish()


def draw_caption(frame: Frame, text: str) -> Frame:
    frame, font = frame.copy(), cv2.FONT_HERSHEY_SIMPLEX
    (width, height), _ = cv2.getTextSize(text, font, 0.6, 1)
    frame[: height + 16, : width + 16] //= 4
    cv2.putText(frame, text, (8, height + 6), font, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
    return frame
