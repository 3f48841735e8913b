"""Scores and times each model's flow versus OpenCV's, on directories with ground-truth flow."""

import argparse
import functools
from collections.abc import Callable

import cv2
from common import measure_median_ms, print_header, print_row

import rrpn_jax
from rrpn_jax.evaluation.flow_metrics import FLOW_METRICS
from rrpn_jax.evaluation.flow_scores import (
    from_frames,
    score_flows,
    select_flow_examples,
    summarise,
)
from rrpn_jax.flow.formats import FlowField
from rrpn_jax.image.files import read_image
from rrpn_jax.image.frame import Frame

MODELS = ("horn_schunck", "lucas_kanade", "fast", "paper")


def wrap_grayscale(
    calculate: Callable[..., FlowField], *settings: float
) -> Callable[..., FlowField]:
    def estimate(*pair: Frame) -> FlowField:
        return calculate(*(cv2.cvtColor(f, cv2.COLOR_RGB2GRAY) for f in pair), None, *settings)

    return estimate


def compute_dis_flow(*arguments: Frame) -> FlowField:
    # A new instance per call: DIS retains the pyramid depth selected for its first input size.
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", help="as for rrpn evaluate --flow")
    parser.add_argument("--model", action="append", help=f"(default: {', '.join(MODELS)})")
    options = parser.parse_args()
    methods = {name: rrpn_jax.load(name).forward_flow for name in options.model or MODELS}
    methods["DIS, medium"] = wrap_grayscale(compute_dis_flow)
    methods["Farneback"] = wrap_grayscale(cv2.calcOpticalFlowFarneback, 0.5, 5, 15, 3, 5, 1.2, 0)
    for directory in options.directories:
        examples = select_flow_examples(directory)
        pair = read_image(examples[-1].first), read_image(examples[-1].last)
        times = measure_median_ms([functools.partial(m, *pair) for m in methods.values()], 3)
        print_header([directory, *FLOW_METRICS, f"ms at {pair[0].shape[1]}x{pair[0].shape[0]}"])
        for (name, method), time in zip(methods.items(), times, strict=True):
            means = summarise([*score_flows(from_frames(method), examples)])
            print_row([name, *(means[metric] for metric in FLOW_METRICS), round(time)])


if __name__ == "__main__":
    main()
