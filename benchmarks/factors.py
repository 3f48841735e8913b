"""Prints a model's PSNR at each time of a 4x and an 8x gap, and the sharpness of its output."""

import argparse
import itertools
from pathlib import Path

import cv2
import numpy as np
from common import print_header, print_row
from skimage import data

import rrpn_jax
from rrpn_jax.evaluation.metrics import compute_psnr
from rrpn_jax.image.frame import Frame
from rrpn_jax.video.input.reader import decode_video, find_videos, to_rgb

START = 10


def compute_sharpness(frame: Frame) -> float:
    """Returns the RMS of the luminance gradient."""
    gray = np.float32(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
    return float(np.sqrt(sum(np.mean(np.diff(gray, axis=axis) ** 2) for axis in (0, 1))))


def score_interval(model: rrpn_jax.Interpolator, frames: list[Frame]) -> list[tuple[float, float]]:
    """Each inner frame's PSNR from the two ends, and its sharpness over the true frame's."""
    times = np.linspace(0, 1, len(frames))[1:-1]
    predicted = [model.interpolate(frames[0], frames[-1], t) for t in times]
    return [
        (
            compute_psnr(np.float64(frame), truth),
            compute_sharpness(frame) / compute_sharpness(truth),
        )
        for frame, truth in zip(predicted, frames[1:], strict=False)
    ]


def score_pan(model: rrpn_jax.Interpolator) -> list[float]:
    """On a photograph panned by 40 pixels, away from the borders."""
    first, *inner, last = (data.astronaut()[:, start : start - 41] for start in range(0, 41, 5))
    predicted = (model.interpolate(first, last, eighths / 8) for eighths in range(1, 8))
    return [
        compute_psnr(*(np.float64(frame[48:-48, 48:-48]) for frame in pair))
        for pair in zip(predicted, inner, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a directory of videos")
    parser.add_argument("--model", nargs="+", default=["fast", "best", "blend"])
    options = parser.parse_args()
    clips = [
        [to_rgb(frame) for frame in itertools.islice(decode_video(path), START, START + 9)]
        for path in find_videos(options.clips)
    ]
    print_header(["t", *(f"{eighths}/8" for eighths in range(1, 8))])
    for name in options.model:
        model = rrpn_jax.load(name)
        for factor in (2, 4, 8):
            means = np.mean([score_interval(model, clip[: factor + 1]) for clip in clips], axis=0)
            cells = [""] * 7
            cells[8 // factor - 1 :: 8 // factor] = [f"{db:.2f} ({r:.2f})" for db, r in means]
            print_row([f"{name}, {factor}x", *cells])
        print_row([f"{name}, the pan", *score_pan(model)])


if __name__ == "__main__":
    main()
