import json

import cv2
import numpy as np
import pytest

from rrpn_jax import write_flow
from rrpn_jax.evaluation.flow_metrics import mean_regions, score_flow

SIZE = (6, 8)


@pytest.mark.parametrize("seed", range(3))
def test_metrics_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(20, 30, 2)) * 40
    flow = truth + rng.normal(size=truth.shape) * 3
    truth[0], flow[1] = np.nan, truth[1]
    unmatched = rng.random((20, 30)) < 0.3
    scores = score_flow(flow, truth, unmatched)

    speed = np.linalg.norm(truth, axis=-1)
    known = ~np.isnan(speed)
    regions = {
        "all": known, "matched": known & ~unmatched, "unmatched": known & unmatched,
        "s0-10": speed < 10, "s10-40": (speed > 10) & (speed < 40), "s40+": speed > 40,
    }  # fmt: skip
    for region, mask in regions.items():
        a, b = (np.c_[field[mask], np.ones(mask.sum())] for field in (flow, truth))
        error = np.linalg.norm(a - b, axis=1)
        cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        rates = [np.mean(error <= i / 20) for i in range(1, 101)]
        expected = {
            "epe": error.mean(),
            "ae": np.degrees(np.arccos(cosine.clip(-1, 1))).mean(),
            "fl": 100 * np.mean((error > 3) & (error / speed[mask] > 0.05)),
            "wauc": 100 * np.average(rates, weights=1 - np.arange(100) / 100),
            "pixels": mask.sum(),
        }
        assert scores[region] == pytest.approx(expected, abs=1e-5)


def test_fl_pools_pixels_and_epe_averages_pairs():
    wrong = score_flow(np.full((1, 1, 2), [4, 0]), np.zeros((1, 1, 2)))
    right = score_flow(np.zeros((1, 3, 2)), np.zeros((1, 3, 2)))
    means = mean_regions([wrong, right])
    assert (means["all"]["epe"], means["all"]["fl"], means["s0-10"]["epe"]) == (2, 25, 1)


def put(root, files):
    """Writes each array as a flow if it has two channels, and else as an image."""
    for name, array in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if array.ndim == 3:
            write_flow(root / name, array)
        else:
            cv2.imwrite(str(root / name), np.uint8(array))


def constant(dx, unknown_columns=0):
    flow = np.full((*SIZE, 2), [dx, 0.0])
    flow[:, :unknown_columns] = np.nan
    return flow


def bright(columns):
    return np.broadcast_to(255 * (np.arange(SIZE[1]) < columns), SIZE)


# The files; where another method would write; and the matched and unmatched pixels.
LAYOUTS = {
    "middlebury": (
        {"other-gt-flow/Venus/flow10.flo": constant(5, 1)}
        | {f"other-data/Venus/frame{n:02}.png": bright(0) for n in range(9, 13)},
        "Venus.flo",
        {"all": 42},
    ),
    "sintel": (
        {
            "training/flow/cave/frame_0009.flo": constant(5),
            "training/occlusions/cave/frame_0009.png": bright(3),
            "training/invalid/cave/frame_0009.png": bright(1),
        }
        | {f"training/final/cave/frame_{n:04}.png": bright(0) for n in (9, 10)},
        "final/cave/frame0009.flo",
        {"all": 48, "matched": 30, "unmatched": 18},
    ),
    "kitti": (
        {
            "training/flow_occ/000007_10.png": constant(5, 2),
            "training/flow_noc/000007_10.png": constant(5, 3),
        }
        | {f"training/image_2/000007_{n}.png": bright(0) for n in (10, 11)},
        "000007_10.png",
        {"all": 36, "matched": 30, "unmatched": 6},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_and_another_methods_files_are_scored_alike(rrpn, tmp_path, layout):
    files, estimate, pixels = LAYOUTS[layout]
    put(tmp_path / "set", files)
    put(tmp_path / "theirs", {estimate: constant(0)})
    command = ["evaluate", tmp_path / "set", "--flow", "--json"]
    ours = json.loads(rrpn(*command, "--model", "blend")[1])
    assert ours == json.loads(rrpn(*command, "--flow-files", tmp_path / "theirs")[1])
    assert (ours["epe"], ours["fl"], ours["samples"]) == (5, 100, 1)
    counts = {name: region["pixels"] for name, region in ours["regions"].items()}
    assert counts == pixels | {"s0-10": pixels["all"]}


@pytest.mark.parametrize(
    ("frame_directory", "expected_fl"), [("colored_0", 50), ("image_2", 0)], ids=["2012", "2015"]
)
def test_kitti_follows_the_devkit_of_its_year(rrpn, tmp_path, frame_directory, expected_fl):
    # An error of 4 pixels is over 3 pixels but under 5% of 100. The pairs differ in pixel count.
    for name, unknown_columns, estimate in (("000000_10.png", 6, 104), ("000001_10.png", 0, 100)):
        truth = constant(100, unknown_columns)
        put(tmp_path / "set", {f"flow_occ/{name}": truth, f"flow_noc/{name}": truth})
        put(tmp_path / "estimates", {name: constant(estimate)})
    (tmp_path / "set" / frame_directory).mkdir()
    output = rrpn("evaluate", tmp_path / "set", "--flow-files", tmp_path / "estimates", "--json")[1]
    for region in ("all", "matched"):
        scores = json.loads(output)["regions"][region]
        assert (scores["epe"], scores["fl"]) == (2, expected_fl)


def test_refuses_files_that_would_not_compare(refused, tmp_path):
    put(tmp_path / "set", LAYOUTS["middlebury"][0])
    command = ["evaluate", tmp_path / "set", "--flow-files", tmp_path / "theirs"]
    refused("has no Venus.flo", *command)
    put(tmp_path / "theirs", {"Venus.flo": constant(0, 4)})
    refused("unknown at pixels", *command)
    put(tmp_path / "theirs", {"Venus.flo": constant(0)[1:]})
    refused("differ in size", *command)
    refused("holds no true flow", "evaluate", tmp_path / "theirs", "--flow")


def test_reads_real_sintel_and_kitti_files(rrpn, benchmark_data):
    out = rrpn(
        "evaluate", benchmark_data / "flow", "--flow-files", benchmark_data / "flow", "--json"
    )
    scores = json.loads(out[1])
    assert (scores["samples"], scores["epe"], scores["wauc"]) == (3, 0, 100)
    assert 0 < scores["regions"]["unmatched"]["pixels"] < scores["regions"]["matched"]["pixels"]
