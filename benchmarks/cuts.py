"""Scores the cut detector on 100 spliced cuts and 100 hard pairs, from clips that have no cuts."""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from rrpn_jax.video.input.reader import decode_video, find_videos
from rrpn_jax.video.temporal.cuts import GreyFrame, is_cut

SIZE = (480, 270)
KINDS = ("skipped frames", "whip pan", "flash", "fade", "dissolve")
Clip = list[GreyFrame]


def read_clips(directories: list[Path]) -> list[Clip]:
    return [
        [f.reformat(*SIZE, "gray", interpolation="AREA").to_ndarray() for f in frames]
        for directory in directories
        for frames in (itertools.islice(decode_video(path), 40) for path in find_videos(directory))
    ]


def generate_cases(clips: list[Clip], seed: int) -> Iterator[tuple[str, GreyFrame, GreyFrame]]:
    rng = np.random.default_rng(seed)
    for kind in ("cut",) * 100 + KINDS * 20:
        clip, other = (clips[i] for i in rng.choice(len(clips), 2, replace=False))
        index = rng.integers(min(len(clip), len(other)) - 4)
        first, last = clip[index].astype(float), clip[index + 1].astype(float)
        step = 1 / rng.integers(4, 13)
        fraction = rng.uniform(0, 1 - step)
        if kind == "cut":
            last = other[index]
        elif kind == "skipped frames":
            last = clip[index + rng.integers(2, 5)]
        elif kind == "whip pan":
            shift = int(SIZE[0] * rng.uniform(0.04, 0.15))
            views = first[:, shift:], last[:, :-shift]
            first, last = (cv2.blur(view, (shift // 3, 1)) for view in views)
        elif kind == "flash":
            last = last * rng.uniform(1.3, 3) + rng.uniform(0, 80)
        else:
            ends = other[index : index + 2] if kind == "dissolve" else [rng.choice([0, 255])] * 2
            first += fraction * (ends[0] - first)
            last += (fraction + step) * (ends[1] - last)
        pair = [np.uint8(np.clip(frame, 0, 255).round()) for frame in (first, last)]
        yield kind, *(pair if rng.random() < 0.5 else pair[::-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    detected = [
        kind
        for kind, *pair in generate_cases(read_clips(options.directories), options.seed)
        if is_cut(*pair)
    ]
    print(f"precision {detected.count('cut') / len(detected):.1%}, recall {detected.count('cut')}%")
    print("false positives:", ", ".join(kind for kind in detected if kind != "cut") or "none")


if __name__ == "__main__":
    main()
