import csv
import json
import os
import shutil
import statistics
from pathlib import Path

import cv2
import pytest

from rrpn_jax.experiments.plan import Entry
from rrpn_jax.experiments.report import format_report
from rrpn_jax.experiments.sweep import Cell, Measured
from rrpn_jax.model import registry
from tests.media import pan, write_clip
from tests.tiny import CONFIG, PLUGIN, flags

pytestmark = pytest.mark.usefixtures("quick_compilation")


def read_results(directory):
    return list(csv.DictReader((directory / "results.csv").read_text().splitlines()))


def test_a_depth_sweep_agrees_with_evaluate_and_skips_cached_scores(rrpn, clips, tmp_path):
    command = ["sweep", clips, "--starts=0", "--levels=1-2", "-o", tmp_path]
    status, out, err = rrpn(*command)
    blend, shallow, deep = read_results(tmp_path)
    assert (status, err.count("scoring")) == (0, 3)
    assert [row["model"] + row["levels"] for row in (blend, shallow, deep)] == [
        "blend",
        "fast1",
        "fast2",
    ]
    expected = json.loads(rrpn("evaluate", clips, "--starts=0", "--levels=1", "--json")[1])
    assert float(shallow["psnr"]) == pytest.approx(expected["psnr"], abs=0.02)
    assert int(deep["memory"]) > int(blend["memory"]) > 0
    assert cv2.imread(str(tmp_path / "depth.png")).std() > 0
    assert rrpn(*command) == (0, out, "")
    assert rrpn(*command, "--starts=2")[2].count("scoring") == 3


def test_scores_are_reused_only_while_the_frames_and_score_files_are_unchanged(
    rrpn, tmp_path, monkeypatch
):
    frame_directory = tmp_path / "frames"
    frame_directory.mkdir()
    (tmp_path / "set" / "other-gt-interp" / "scene").mkdir(parents=True)
    (tmp_path / "set" / "other-data").mkdir()
    (tmp_path / "set" / "other-data" / "scene").symlink_to(frame_directory)
    (tmp_path / "set/other-gt-interp/scene/frame10i11.png").symlink_to(
        frame_directory / "frame10i11.png"
    )
    for name, frame in zip(("frame10", "frame10i11", "frame11"), pan(3), strict=True):
        cv2.imwrite(str(frame_directory / f"{name}.png"), frame)
    monkeypatch.chdir(tmp_path / "set")
    monkeypatch.setattr("rrpn_jax.experiments.plots.plot_sweep", lambda lines: b"")

    def count_scored_cells():
        status, _, err = rrpn("sweep", ".", "--model=blend")
        assert status == 0, err
        return err.count("scoring")

    assert [count_scored_cells(), count_scored_cells()] == [1, 0]
    for content in ("", "{}", '{"samples": [{}], "device": "cpu"}'):
        [score_path] = Path("sweep/scores").iterdir()
        score_path.write_text(content)
        assert count_scored_cells() == 1
    os.utime(frame_directory / "frame10.png")
    assert count_scored_cells() == 0
    shutil.copy(frame_directory / "frame10.png", frame_directory / "frame11.png")
    assert count_scored_cells() == 1


def test_a_plugin_edit_is_scored_again_and_skipped_levels_are_marked(rrpn, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.LEVELS, "tiny", registry.LEVELS["tiny"])
    write_clip(tmp_path / "in.mkv", pan(3, (12, 16)), codec="ffv1", pix_fmt="bgr0")
    command = [
        "sweep", tmp_path / "in.mkv", "-o", tmp_path / "sweep", "--levels=2",
        "--model", Path(__file__).parents[1] / "training" / "format_2",
    ]  # fmt: skip
    assert "format_2-L2 (ran 1)" in rrpn(*command)[1]
    assert [row["levels_run"] for row in read_results(tmp_path / "sweep")] == ["", "1"]
    (tmp_path / "plugin.py").write_text(PLUGIN.read_text().replace("8 * ", "9 * "))
    assert rrpn(*command, "--plugin", tmp_path / "plugin.py")[2].count("scoring") == 1


def test_jobs_partition_a_grid_of_configs_and_seeds(rrpn, clips, tmp_path):
    overrides = flags({"steps": 4, "levels": 1, "data.clips": clips, "data.real_per_batch": 2})
    command = [
        "sweep", clips, "--starts=0", "--levels=1", "-o", tmp_path, "--config", CONFIG, *overrides,
        "--config.data.scenes_per_batch=0", "--seeds=0,1",
        "--vary", "optimiser.learning_rate", "0.001", "0.1",
    ]  # fmt: skip
    assert "other jobs have 2 scores left" in rrpn(*command, "--job=0/2")[1]
    assert len(list(tmp_path.glob("runs/*"))) == 2
    out = rrpn(*command, "--job=1/2")[1]
    scores = [float(row["psnr"]) for row in read_results(tmp_path) if "=0.1" in row["model"]]
    assert len(set(scores)) == 2
    assert f"{statistics.fmean(scores):.2f} ± {statistics.stdev(scores):.2f}" in out
    _, again, err = rrpn(*command)
    assert again == out
    assert "scoring" not in err
    assert "loss" not in err


def test_the_report_groups_by_motion_and_finds_the_saturation_depth():
    def measured(levels, *psnrs):
        rest = dict.fromkeys(["ssim", "ie", "nie", "mae", "milliseconds", "memory"], 1.0)
        samples = [{"psnr": p, "motion": m, **rest} for p, m in zip(psnrs, (1, 99), strict=True)]
        return Measured(Cell(Entry("m", "m"), "a/set", levels), samples, "cpu")

    results = [measured(1, 40.0, 20.0), measured(2, 40.0, 30.0), measured(3, 40.0, 30.08)]
    report = format_report(results).replace(" ", "")
    assert "|set|m-L2|35.00|1.0000|" in report
    assert "|set|m-L1|40.00(1)|||20.00(1)|" in report
    assert report.endswith("|set|m|2|\n")


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("1 to 10", "--levels 1-99999999999"),
        ("--job", "--job 2/2"),
        ("need a --config", "--seeds 0,1"),
        ("no key level", "--config smoke --vary level 1 2"),
        ("levels must be", "--config smoke --vary levels 1 0"),
        ("its values", "--config smoke --vary levels"),
        ("preset", "--model slow"),
        ("has no effect", "--config smoke --vary data.pan_share 0 0.5"),
    ],
)
def test_refuses_before_any_work(refused, clips, tmp_path, cause, arguments):
    refused(cause, "sweep", clips, "-o", tmp_path / "sweep", *arguments.split())


def test_files_of_a_foreign_directory_are_unchanged(refused, clips, tmp_path):
    (tmp_path / "report.md").write_text("precious")
    refused("holds other files", "sweep", clips, "-o", tmp_path)


def test_the_picture_has_a_row_for_each_level(rrpn, refused, tmp_path):
    images = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, image in zip(images, pan(2), strict=True):
        cv2.imwrite(str(path), image)
    heights = []
    for levels in (1, 3):
        output = tmp_path / f"{levels}.png"
        assert rrpn("levels", *images, "-o", output, "--model=blend", "--levels", levels)[0] == 0
        heights.append(len(cv2.imread(str(output))))
    assert heights[1] > 2.5 * heights[0]
    refused("is the input", "levels", *images, "-o", images[1], "--overwrite")
