"""Draws the crops of a video with the largest interpolation errors, side by side."""

import itertools

import cv2
import numpy as np
from common import parse_video_argument
from methods import DEFAULT_METHODS, load_method

from rrpn_jax.evaluation.metrics import compute_psnr
from rrpn_jax.image.frame import Frame
from rrpn_jax.video.demo import draw_caption
from rrpn_jax.video.input.reader import decode_video, to_rgb

CASES, SIDE = 3, 200


def find_worst_crop(truth: Frame, predicted: list[Frame]) -> tuple[float, list[Frame]]:
    """Finds the crop with the largest error summed over all methods, to avoid selection bias."""
    error = sum(np.square(np.float32(frame) - truth).sum(axis=-1) for frame in predicted)
    totals = cv2.boxFilter(error, -1, (SIDE, SIDE), anchor=(0, 0))[: 1 - SIDE, : 1 - SIDE]
    top, left = np.unravel_index(totals.argmax(), totals.shape)
    return totals.max(), [
        frame[top : top + SIDE, left : left + SIDE] for frame in (truth, *predicted)
    ]


def main() -> None:
    frames = [
        to_rgb(frame) for frame in itertools.islice(decode_video(parse_video_argument(__doc__)), 61)
    ]
    methods = {name: load_method(name) for name in DEFAULT_METHODS}
    predicted = zip(*(method(frames[::2]) for method in methods.values()), strict=True)
    crops = [find_worst_crop(*case) for case in zip(frames[1::2], predicted, strict=False)]
    rows = []
    # One from each part of the video, so that the cases differ.
    for part in np.array_split(np.arange(len(crops)), CASES):
        _, (truth, *others) = max((crops[index] for index in part), key=lambda crop: crop[0])
        panels = [
            draw_caption(crop, f"{name} {compute_psnr(np.float64(crop), truth):.1f}")
            for name, crop in zip(methods, others, strict=True)
        ]
        rows.append(np.hstack([draw_caption(truth, "true"), *panels]))
    cv2.imwrite("hard_cases.jpg", np.vstack(rows)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])


if __name__ == "__main__":
    main()
