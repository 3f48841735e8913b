"""Prints PSNR against depth for each frame size, on clips and on generated scenes."""

import argparse
import collections
from collections.abc import Iterator
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from common import print_header, print_row
from jaxtyping import Array

import rrpn_jax
from rrpn_jax.data.synthetic.scenes import generate_scene
from rrpn_jax.data.synthetic.textures import make_textures
from rrpn_jax.evaluation.metrics import compute_psnr
from rrpn_jax.evaluation.triplets import Selection, read_triplets
from rrpn_jax.image.frame import Frame
from rrpn_jax.model.pyramid import run_pyramid

# The shorter sides. Frames are cropped square, since depth depends on that side alone.
SIDES = (240, 480, 720, 1080, 2160)
DEPTHS = range(3, 9)
SCENES = 8


@jax.jit
def interpolate_at_depth(
    model: rrpn_jax.Interpolator, depth: int, first: Frame, last: Frame
) -> Array:
    """Equals `model.interpolate(levels=depth)`, with one compilation for every depth."""
    pair, depths = (first[None] / 255, last[None] / 255), jnp.array([depth])
    levels = model.level.levels_that_fit(first.shape[:2])
    result, _ = run_pyramid(model.level, model.variables, *pair, 0.5, levels, depths=depths)
    return jnp.round(255 * result.frame[0].clip(0, 1))


def crop_square(frame: Frame, side: int) -> Frame:
    short = min(frame.shape[:2])
    top, left = ((length - short) // 2 for length in frame.shape[:2])
    method = cv2.INTER_AREA if short > side else cv2.INTER_CUBIC
    middle = frame[top : top + short, left : left + short]
    return cv2.resize(middle, (side, side), interpolation=method)


def generate_triplets(side: int) -> Iterator[list[Frame]]:
    """Scenes that move by up to a quarter of the frame."""
    textures = make_textures([], 4, min(side, 512), np.random.default_rng(0))
    generate = jax.jit(generate_scene, static_argnums=(2, 3, 4))
    for seed in range(SCENES):
        scene = generate(jax.random.key(seed), textures, side, side / 4, False)
        yield [np.uint8(np.round(255 * frame)) for frame in scene[:3]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a directory of videos")
    parser.add_argument("--model", default="fast")
    options = parser.parse_args()
    model, triplets = rrpn_jax.load(options.model), read_triplets(options.clips, Selection((30,)))
    real = [triplet[1:4] for triplet in triplets]
    print_header(["levels", *map(str, DEPTHS)])
    for side in SIDES:
        depths = DEPTHS[: DEPTHS.index(model.level.levels_that_fit((side, side))) + 1]
        clips = ([crop_square(frame, side) for frame in frames] for frames in real)
        for name, examples in (("clips", clips), ("scenes", generate_triplets(side))):
            scores = collections.defaultdict(list)
            for first, middle, last in examples:
                for depth in depths[-4:]:
                    frame = interpolate_at_depth(model, depth, first, last)
                    scores[depth].append(compute_psnr(np.float64(frame), middle))
            cells = (np.mean(scores[depth]) if scores[depth] else "" for depth in DEPTHS)
            print_row([f"{side}, {name}", *cells])


if __name__ == "__main__":
    main()
