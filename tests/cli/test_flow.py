import csv
import io

import cv2
import numpy as np
import pytest

from rrpn_jax import read_flow
from rrpn_jax.cli import flow as flow_command
from rrpn_jax.cli import levels as levels_command
from tests.media import pan, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")
MODEL = ["--model", "horn_schunck", "--levels", "1"]


@pytest.fixture
def images(tmp_path):
    for name, image in zip("ab", pan(2, speed=2), strict=True):
        cv2.imwrite(str(tmp_path / f"{name}.png"), image)
    return tmp_path / "a.png", tmp_path / "b.png"


def test_two_images_give_a_flow_file_or_its_visualisation(rrpn, images, tmp_path):
    for output in (["f.flo"], ["k.png", "--format", "kitti"], ["c.png", "--full-length", "2"]):
        assert rrpn("flow", *images, *MODEL, "-o", tmp_path / output[0], *output[1:])[0] == 0
    for name in ("f.flo", "k.png"):
        assert np.median(read_flow(tmp_path / name), (0, 1)) == pytest.approx([-2, 0], abs=0.05)
    image = cv2.imread(str(tmp_path / "c.png"), cv2.IMREAD_COLOR_RGB)
    assert np.median(image, (0, 1)) == pytest.approx([0, 209, 255], abs=5)
    rrpn("flow", tmp_path / "f.flo", "-o", tmp_path / "again.png", "--full-length", "2")
    assert (tmp_path / "again.png").read_bytes() == (tmp_path / "c.png").read_bytes()


def test_a_video_gives_both_flows_and_occlusions_for_each_pair(rrpn, tmp_path):
    clip = write_clip(tmp_path / "in.mkv", pan(3, speed=2))
    out = tmp_path / "out"
    assert rrpn("flow", clip, *MODEL, "-o", out)[0] == 0
    assert len([*out.glob("*/00000[01].*")]) == len([*out.glob("*/*")]) == 12
    assert np.median(read_flow(out / "backward/000001.flo")[..., 0]) == pytest.approx(2, abs=0.1)
    hidden = cv2.imread(str(out / "forward_occlusions/000001.png"))
    assert hidden[:, 0].min() == 255
    assert hidden[:, 4:].max() == 0


def test_errors_create_no_output(refused, images, tmp_path):
    still = write_clip(tmp_path / "in.mkv", pan(1))
    refused("needs two frames", "flow", still, *MODEL, "-o", tmp_path / "out")
    refused("a directory as -o", "flow", still, "-o", tmp_path / "out.flo")
    refused("already exists", "flow", *images, *MODEL, "-o", tmp_path, "--overwrite")
    refused("is the input", "flow", *images, "-o", images[1], "--overwrite")
    refused("unknown extension", "flow", *images, "-o", tmp_path / "out.jpg")
    refused("no challenge is called", "stress", "--challenge", "rain", "-o", tmp_path / "s.png")


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        (flow_command, ["flow", "a.png", "b.png", "-o", "out.flo"]),
        (flow_command, ["flow", "a.png", "b.png", "-o", "out.png"]),
        (levels_command, ["levels", "a.png", "b.png", "-o", "out.png"]),
    ],
)
def test_a_file_created_after_the_check_is_preserved(rrpn, images, monkeypatch, module, arguments):
    monkeypatch.chdir(images[0].parent)
    monkeypatch.setattr(module, "check_output", lambda path, *_: path.write_text("other data"))
    status, _, error = rrpn(*arguments, "--model=blend")
    assert status == 1 and "already exists" in error
    assert (images[0].parent / arguments[-1]).read_text() == "other data"


def test_stress_prints_and_plots_each_severity(rrpn, tmp_path):
    options = ["--model", "blend", "--challenge", "small_objects", "--scenes", "1", "--csv"]
    status, out, _ = rrpn("stress", *options, "-o", tmp_path / "stress.png")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0
    # Blending finds no motion, so its error is the objects' speed.
    assert [float(row["epe"]) for row in rows] == pytest.approx([2, 4, 8, 16, 32])
    assert float(rows[0]["psnr"]) > float(rows[-1]["psnr"])
    assert cv2.imread(str(tmp_path / "stress.png")).std() > 0
