import re
import subprocess
import sys
import wave
from pathlib import Path

import pytest

from tests.media import pan, read_frames, write_clip


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "in.mp4", pan(20), options={"movflags": "faststart"})


def test_help_loads_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "rrpn_jax", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "interpolate" in result.stdout
    assert not re.search(r"\| +(jax|av|numpy)$", result.stderr, re.MULTILINE)


def test_demo_beats_blending(rrpn, tmp_path):
    status, out, _ = rrpn("demo", "-o", tmp_path / "demo.mp4")
    ours, blending = map(float, re.findall(r"([\d.]+) dB", out))
    frames = read_frames(tmp_path / "demo.mp4")
    assert status == 0
    assert ours > blending + 3
    assert (len(frames), frames[0].width) == (61, 1280)


def test_interpolate_reports_what_it_wrote(rrpn, clip, tmp_path):
    status, out, _ = rrpn(
        "interpolate", clip, "-o", tmp_path / "out.MP4", "--fps", "29.97", "--model", "blend"
    )
    assert (status, len(read_frames(tmp_path / "out.MP4"))) == (0, 60)
    assert "60 frames" in out


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("factor", "--factor 0"),
        ("factor", "--factor 1000"),
        ("factor", "--factor 1.5"),
        ("fps", "--fps 1/0"),
        ("slow", "--slow 0.5"),
        ("end must come after", "--start 2 --end 1"),
        ("no frame", "--start 99"),
        ("codec must be", "--codec divx"),
        ("cannot hold", "--codec h264 --pixel-format yuva420p"),
        ("is for images", "--input-fps 30"),
        ("at most 64 times", "--fps 5000"),
        ("not allowed with", "--fps 60 --factor 2"),
        ("1 to 10", "--levels 11"),
        ("crf", "--crf 99"),
        ("preset", "--model slow"),
        ("unrecognised", "--fast"),
    ],
)
def test_refuses_a_bad_option(refused, clip, tmp_path, cause, options):
    refused(cause, "interpolate", clip, "-o", tmp_path / "out.mp4", *options.split())


def test_refuses_a_bad_output(refused, clip, tmp_path):
    (tmp_path / "link.mp4").symlink_to(clip)
    (tmp_path / "old.mp4").write_text("precious")
    refused("unknown extension", "interpolate", clip, "-o", tmp_path / "out.xyz")
    refused("does not exist", "interpolate", clip, "-o", tmp_path / "absent" / "out.mp4")
    refused("already exists", "interpolate", clip, "-o", tmp_path / "old.mp4")
    refused("is the input", "interpolate", clip, "-o", clip, "--overwrite")
    refused("is the input", "interpolate", clip, "-o", tmp_path / "link.mp4", "--overwrite")


def test_a_truncated_input_gives_its_frames_and_a_report(rrpn, clip, tmp_path):
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 3 // 4])
    status, _, err = rrpn("interpolate", clip, "--model", "blend", "-o", tmp_path / "out.mp4")
    assert status == 0
    assert "truncated" in err
    assert 0 < len(read_frames(tmp_path / "out.mp4")) < 40


def test_planning_resolves_each_path_a_bounded_number_of_times(rrpn, tmp_path, monkeypatch):
    resolved, resolve = [], Path.resolve
    monkeypatch.setattr(Path, "resolve", lambda path, **_: resolved.append(path) or resolve(path))
    inputs = [tmp_path / f"{index}.mp4" for index in range(50)]
    _, _, err = rrpn("interpolate", *inputs, inputs[0], "-o", tmp_path / "out")
    assert "the output of two" in err
    assert len(resolved) < 4 * len(inputs)


def test_refuses_a_bad_input(refused, clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("words\n" * 999)
    (tmp_path / "text.txt").write_text("words\n" * 999)
    with wave.open(str(tmp_path / "audio.wav"), "w") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(8000))
    causes = {
        "absent.mp4": "no such file",
        ".": "not a file",
        "empty.mp4": "is empty",
        "text.mp4": "cannot be read as a video",
        "text.txt": "holds no video",
        "audio.wav": "holds no video",
    }
    for name, cause in causes.items():
        refused(
            cause, "interpolate", tmp_path / name, "--model", "blend", "-o", tmp_path / "out.mp4"
        )
