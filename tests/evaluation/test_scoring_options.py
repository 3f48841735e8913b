import csv
import json
import re

import cv2
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rrpn_jax.evaluation.perceptual import PERCEPTUAL_METRICS, load_perceptual_metric
from rrpn_jax.evaluation.triplets import Selection, read_triplets
from tests.backbones import mock_backbones
from tests.media import pan

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def network_paths(tmp_path_factory):
    with mock_backbones(tmp_path_factory.mktemp("networks")) as paths:
        yield paths


def test_gap_selects_the_first_middle_and_last_frames(clips):
    triplets = list(read_triplets(clips / "1.mkv", Selection(gap=4)))
    frames = list(pan(11, speed=1))
    assert [triplet.name for triplet in triplets] == [f"1.mkv:{start}" for start in (0, 2, 4, 6)]
    for start, triplet in zip((0, 2, 4, 6), triplets, strict=True):
        np.testing.assert_array_equal(triplet[1:4], frames[start : start + 5 : 2])
        assert triplet.t == 0.5


def test_evaluate_reports_perceptual_metrics_in_each_format(rrpn, clips, network_paths):
    command = ["evaluate", clips / "2.mkv", "--model=blend", "--gap=4", "--starts=0,1"]
    result = json.loads(rrpn(*command, "--perceptual", "--per-sample", "--json")[1])
    triplets = list(read_triplets(clips / "2.mkv", Selection((0, 1), gap=4)))
    for name in PERCEPTUAL_METRICS:
        expected = [
            load_perceptual_metric(name)(cv2.addWeighted(first, 0.5, last, 0.5, 0), middle)
            for _, first, middle, last, *_ in triplets
        ]
        actual = [sample[name] for sample in result["per_sample"]]
        assert actual == pytest.approx(expected, rel=0.03)
        assert result[name] == pytest.approx(np.mean(actual))
    table = rrpn(*command, "--perceptual")[1]
    assert f"| {result['lpips']:.4f} | {result['resnet']:.4f} |" in table
    text = rrpn(*command, "--csv", "--perceptual=lpips", "--vgg", network_paths["lpips"])[1]
    [row] = csv.DictReader(text.splitlines())
    assert float(row["lpips"]) == pytest.approx(result["lpips"])
    assert "resnet" not in row
    assert not json.loads(rrpn(*command, "--json")[1]).keys() & set(PERCEPTUAL_METRICS)


def test_sweep_reports_perceptual_metrics_and_keys_scores_by_them(
    rrpn, clips, network_paths, tmp_path, monkeypatch
):
    options = [clips / "2.mkv", "--model=blend", "--starts=0", "--gap=4"]
    output_directory, vgg_path = tmp_path / "sweep", tmp_path / "vgg.safetensors"

    def count_scored_cells(*arguments):
        status, _, error = rrpn("sweep", *options, "-o", output_directory, *arguments)
        assert status == 0, error
        return error.count("scoring")

    assert count_scored_cells("--perceptual") == 1
    expected = json.loads(rrpn("evaluate", *options, "--json", "--perceptual")[1])
    [row] = csv.DictReader((output_directory / "results.csv").read_text().splitlines())
    report = (output_directory / "report.md").read_text()
    for name in PERCEPTUAL_METRICS:
        assert float(row[name]) == pytest.approx(expected[name])
        assert f"| {expected[name]:.4f} |" in report
        assert re.search(rf"## {name.upper()} by size[^#]*{expected[name]:.4f} \(1\)", report)
    height, width, _ = cv2.imread(str(output_directory / "depth.png")).shape
    assert height > 3 * width

    monkeypatch.setattr("rrpn_jax.experiments.plots.plot_sweep", lambda lines: b"")
    assert count_scored_cells("--perceptual=resnet,lpips") == 0
    assert count_scored_cells("--perceptual", "--gap=6") == 1
    assert count_scored_cells() == 1
    assert "LPIPS" not in (output_directory / "report.md").read_text()
    tensors = load_file(network_paths["lpips"])
    for bias_offset, expected_count in ((0, 1), (0, 0), (1, 1)):
        tensors["features.0.bias"] += bias_offset
        save_file(tensors, vgg_path)
        assert count_scored_cells("--perceptual", "--vgg", vgg_path) == expected_count


@pytest.mark.parametrize("command", ["evaluate", "sweep"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gap=3", "must be an even integer from 2 to 64, not 3"),
        ("--gap=0", "must be an even integer"),
        ("--gap=66", "must be an even integer"),
        ("--gap=12", "too short for a triplet that starts at frame 0 with a gap of 12"),
        ("--perceptual=alex", "must be lpips, resnet or lpips,resnet, not alex"),
        ("--vgg=vgg.pth", "--vgg has no effect without --perceptual lpips"),
        ("--perceptual=lpips --vgg=missing.pth", "missing.pth"),
        ("--perceptual=resnet --resnet=missing.safetensors", "missing.safetensors"),
    ],
)
def test_rejects_invalid_options(
    command, arguments, message, refused, clips, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    refused(message, command, clips, "--model=blend", *arguments.split())


def test_rejects_options_that_do_not_apply_to_the_data(refused, tmp_path):
    (tmp_path / "scene").mkdir()
    for name, frame in zip(("frame10", "frame10i11", "frame11"), pan(3), strict=True):
        cv2.imwrite(str(tmp_path / "scene" / f"{name}.png"), frame)
    refused("--gap applies to videos", "evaluate", tmp_path, "--model=blend", "--gap=4")
    for option in ("--gap=4", "--perceptual"):
        refused("apply to triplets, not to flow", "evaluate", tmp_path, "--flow", option)
