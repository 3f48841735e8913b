import csv
import json

import cv2
import numpy as np
import pytest
from skimage import metrics

import rrpn_jax
from rrpn_jax.data.layouts import MIDDLEBURY_FILES
from rrpn_jax.evaluation.metrics import score_frame
from rrpn_jax.evaluation.scores import average_scores, score_triplets
from rrpn_jax.evaluation.triplets import Selection, Triplet, read_triplets
from tests.media import pan, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_metrics_agree_with_scikit_image(footage):
    frame, truth = footage[:2]
    scores = score_frame(frame, truth)
    ssim = metrics.structural_similarity(
        frame, truth, channel_axis=-1, gaussian_weights=True, use_sample_covariance=False
    )
    assert scores["ssim"] == pytest.approx(ssim)
    assert scores["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(truth, frame))
    assert scores["ie"] ** 2 == pytest.approx(metrics.mean_squared_error(truth, frame))


def test_errors_on_a_ramp():
    truth = np.broadcast_to(np.arange(0, 48, 3, dtype=np.uint8)[:, None], (16, 16, 3))
    scores = score_frame(truth + 5, truth)
    assert (scores["mae"], scores["nie"]) == pytest.approx((5, 5 / np.sqrt(3**2 + 1)))
    assert score_frame(truth, truth)["psnr"] == 100


def test_video_triplets_start_where_asked(tmp_path):
    images = pan(8)
    clip = write_clip(tmp_path / "a.mkv", images, codec="ffv1", pix_fmt="bgr0")
    for starts, expected in ((None, [0, 2, 4]), ((1, 5), [1, 5])):
        triplets = [triplet[1:4] for triplet in read_triplets(clip, Selection(starts))]
        np.testing.assert_array_equal(triplets, [images[i : i + 3] for i in expected])


def test_evaluate_scores_a_middlebury_directory(rrpn, fast, tmp_path):
    first, middle, last = pan(3)
    (tmp_path / "Scene").mkdir()
    for name, image in zip(MIDDLEBURY_FILES, (first, middle, last), strict=True):
        cv2.imwrite(str(tmp_path / "Scene" / name), image[..., ::-1])
    status, out, _ = rrpn("evaluate", tmp_path, "--json")
    scores = json.loads(out)
    assert status == 0
    assert set(scores) == {"psnr", "ssim", "ie", "nie", "mae", "samples"}
    expected = metrics.peak_signal_noise_ratio(middle, fast.interpolate(first, last))
    assert scores["psnr"] == pytest.approx(expected)


def test_each_sample_counts_once_however_the_devices_divide_them():
    rng = np.random.default_rng(0)
    sides = [16, 16, 16, 20, 16, 16]
    triplets = [
        Triplet(str(number), *4 * rng.integers(64, size=(3, side, 16, 3), dtype=np.uint8))
        for number, side in enumerate(sides)
    ]
    scores = list(score_triplets(rrpn_jax.load("blend"), triplets))
    assert [row["name"] for row in scores] == list("012345")
    for row, one in zip(scores, triplets, strict=True):
        blended = one.first // 2 + one.last // 2
        assert row["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(one.middle, blended))


def test_the_motion_filter_keeps_what_moves_far_enough(refused, clips):
    names = {one.name[0] for one in read_triplets(clips, Selection(min_motion=3))}
    assert names == {"2", "3"}
    refused("no triplet moves 9 pixels", "evaluate", clips, "--model=blend", "--min-motion=9")


def test_table_json_and_csv_agree_and_keep_names_as_text(rrpn, tmp_path):
    write_clip(tmp_path / "=1+1|<b>.mp4", pan(5))
    table, as_json, as_csv = (
        rrpn("evaluate", tmp_path, "--model=blend", "--per-sample", *style)[1]
        for style in ([], ["--json"], ["--csv"])
    )
    scores, rows = json.loads(as_json), list(csv.DictReader(as_csv.splitlines()))
    samples = scores["per_sample"]
    assert [row["name"] for row in samples] == ["=1+1|<b>.mp4:0", "=1+1|<b>.mp4:2"]
    assert [row["name"] for row in rows] == ["'=1+1|<b>.mp4:0", "'=1+1|<b>.mp4:2", "mean"]
    assert [float(row["ie"]) for row in rows] == [row["ie"] for row in (*samples, scores)]
    assert scores["ie"] == pytest.approx((samples[0]["ie"] + samples[1]["ie"]) / 2)
    assert rf"| =1+1\|\<b>.mp4:2 | {samples[1]['psnr']:.2f} |" in table


def test_evaluate_refuses_what_it_cannot_score(refused, tmp_path):
    refused("holds no video", "evaluate", tmp_path)
    refused("no such file", "evaluate", tmp_path / "absent")
    write_clip(tmp_path / "a.mp4", pan(2))
    refused("too short", "evaluate", tmp_path)
    refused("--starts", "evaluate", tmp_path, "--starts=-1")


def test_blending_has_its_known_score_on_middlebury(benchmark_data):
    scores = average_scores(
        score_triplets(rrpn_jax.load("blend"), read_triplets(benchmark_data / "middlebury"))
    )
    assert (scores["psnr"], scores["mae"]) == pytest.approx((28.01, 5.74), abs=0.01)


def test_fast_beats_classical_flow_on_middlebury(fast, benchmark_data):
    triplets = read_triplets(benchmark_data / "middlebury")
    pairs = ((one.middle, fast.interpolate(one.first, one.last)) for one in triplets)
    assert np.mean([metrics.peak_signal_noise_ratio(*pair) for pair in pairs]) > 34.2
