"""Cut detection and static overlays."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import rrpn_jax
from rrpn_jax.video.temporal.cuts import is_cut
from rrpn_jax.video.temporal.overlays import find_static_pixels
from tests.media import pan, plane_bytes, read_frames, texture, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_a_frame_is_repeated_at_a_cut_only(convert_video, tmp_path):
    images = [*pan(2, (90, 160)), texture(90, 160, seed=5)]
    frames = [
        *map(plane_bytes, read_frames(convert_video(write_clip(tmp_path / "in.mp4", images))))
    ]
    assert frames[1] != frames[0]
    assert frames[3] == frames[2]


def test_cut_detection_is_invariant_to_letterbox_gain_and_fast_pans(footage):
    first, last = (np.ascontiguousarray(frame[..., 1]) for frame in footage[:2])
    assert is_cut(*(np.pad(frame, ((60, 60), (0, 0))) for frame in (first, last[::-1, ::-1])))
    assert is_cut(first, 0 * last)
    assert not is_cut(first, cv2.convertScaleAbs(last, alpha=2, beta=40))
    assert not is_cut(first // 8, 0 * last)
    assert not is_cut(first[:, 80:], last[:, :-80])


def test_cut_precision_and_recall_on_validation_clips(benchmark_data, environment):
    script = Path(__file__).parents[2] / "benchmarks" / "cuts.py"
    command = [sys.executable, script, benchmark_data / "validation"]
    tokens = subprocess.run(command, env=environment, capture_output=True, text=True).stdout.split()
    assert min(float(tokens[index].strip("%,")) for index in (1, 3)) >= 95


def test_text_overlay_is_static_during_a_pan(footage):
    def render_frame(left):
        image = footage[0][100:260, left : left + 256].copy()
        cv2.putText(image, "Live at 10", (30, 90), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 0, 0), 2)
        return image

    model = rrpn_jax.load("lucas_kanade:window=40,warps=2")
    frames = [render_frame(left) for left in (200, 212, 224)]
    actual = [*rrpn_jax.interpolate_frames(frames, model=model, levels=3)][1]
    expected = render_frame(206).astype(int)
    text_mask = (expected == (255, 0, 0)).all(axis=-1)
    assert np.abs(actual - expected)[text_mask].mean() < 2
    baseline = model.interpolate(*frames[:2], levels=3)
    assert (
        np.abs(actual - expected)[60:100].mean() < 0.6 * np.abs(baseline - expected)[60:100].mean()
    )


def test_pan_without_overlay_has_no_static_pixels():
    first, last = (cv2.split(image) for image in pan(2, (90, 160)))
    assert find_static_pixels(first, last).mean() < 0.002
