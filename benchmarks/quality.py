"""Prints each method's LPIPS, ResNet-18 distance and PSNR on each set."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from common import print_header, print_row
from methods import DEFAULT_METHODS, Method, load_method

from rrpn_jax.evaluation.metrics import compute_psnr
from rrpn_jax.evaluation.perceptual import PERCEPTUAL_METRICS, load_perceptual_metric
from rrpn_jax.evaluation.triplets import Selection, Triplet, read_triplets
from rrpn_jax.image.frame import Frame

SELECTIONS = {
    "validation": Selection(starts=(30,), gap=4),
    "large": Selection(starts=(0, 8, 16)),
    "middlebury": Selection(),
}
HEIGHT, WIDTH = 360, 640


def crop_centre(frame: Frame) -> Frame:
    top, left = max(frame.shape[0] - HEIGHT, 0) // 2, max(frame.shape[1] - WIDTH, 0) // 2
    return np.ascontiguousarray(frame[top : top + HEIGHT, left : left + WIDTH])


def scale_and_crop(frame: Frame) -> Frame:
    """Transposes a portrait frame, scales it to cover WIDTH x HEIGHT, and crops it to that."""
    frame = frame.swapaxes(0, 1) if frame.shape[0] > frame.shape[1] else frame
    scale = max(HEIGHT / frame.shape[0], WIDTH / frame.shape[1])
    size = round(scale * frame.shape[1]), round(scale * frame.shape[0])
    return crop_centre(cv2.resize(frame, size, interpolation=cv2.INTER_AREA))


def read_set(directory: Path, name: str) -> Iterator[Triplet]:
    for triplet in read_triplets(directory / name, SELECTIONS[name]):
        resized = name == "validation"
        yield Triplet(triplet.name, *map(scale_and_crop, triplet[1:4])) if resized else triplet


def score_triplet(method: Method, triplet: Triplet) -> list[float]:
    """Perceptual distances use the central crop, since VGG16 takes a minute on a 4K frame."""
    frame = method([triplet.first, triplet.last])[0]
    crops = crop_centre(frame), crop_centre(triplet.middle)
    distances = [load_perceptual_metric(name)(*crops) for name in PERCEPTUAL_METRICS]
    return [*distances, compute_psnr(np.float64(frame), triplet.middle)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has a subdirectory for each set")
    parser.add_argument("--sets", nargs="+", choices=SELECTIONS, default=[*SELECTIONS])
    parser.add_argument("--methods", nargs="+", default=DEFAULT_METHODS, help="peers or models")
    options = parser.parse_args()
    methods = {name: load_method(name) for name in options.methods}
    for set_name in options.sets:
        triplets = [*read_set(options.directory, set_name)]
        print_header([set_name, *PERCEPTUAL_METRICS, "psnr"])
        for name, method in methods.items():
            *distances, psnr = np.mean([score_triplet(method, one) for one in triplets], axis=0)
            print_row([name, *(f"{distance:.4f}" for distance in distances), psnr])


if __name__ == "__main__":
    main()
