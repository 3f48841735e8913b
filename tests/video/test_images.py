"""Image sequences, single images, GIFs and pipes."""

import re
import signal
import struct
import subprocess
import sys
import time

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import rrpn_jax
from tests.media import pan, plane_bytes, read_frames, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")
BLEND = ["--model", "blend"]


def make_flat_image(level, dtype=np.uint8, channels=3):
    return np.full((8, 10, channels), level, dtype)


def read_max_values(directory):
    return [
        int(cv2.imread(str(p), cv2.IMREAD_UNCHANGED).max()) for p in sorted(directory.iterdir())
    ]


@pytest.mark.parametrize(
    ("suffix", "dtype"), [(".png", np.uint16), (".jpg", np.uint8), (".tif", np.uint16)]
)
def test_sequence_is_read_in_natural_order_at_its_bit_depth(rrpn, tmp_path, suffix, dtype):
    (directory := tmp_path / "100%d").mkdir()
    for index in (9, 10, 11):
        cv2.imwrite(str(directory / f"f{index}{suffix}"), make_flat_image(2 * index, dtype))
    for name, inputs in (("a", [directory]), ("b", sorted(directory.iterdir()))):
        assert rrpn("interpolate", *inputs, *BLEND, "-o", tmp_path / name / f"%03d{suffix}")[0] == 0
        assert read_max_values(tmp_path / name) == pytest.approx(
            [18, 19, 20, 21, 22, 22], abs=suffix == ".jpg"
        )


def test_grey_first_image_preserves_the_colour_of_later_images(rrpn, tmp_path):
    (directory := tmp_path / "in").mkdir()
    cv2.imwrite(str(directory / "0.png"), make_flat_image(0, channels=1))
    cv2.imwrite(str(directory / "1.png"), make_flat_image((20, 40, 60)))
    rrpn("interpolate", directory, *BLEND, "-o", tmp_path / "out")
    assert cv2.imread(str(tmp_path / "out" / "000001.png"))[0, 0].tolist() == [10, 20, 30]


def test_image_pair_yields_the_midpoint_frame_or_a_video(rrpn, refused, tmp_path):
    pair = tmp_path / "b.png", tmp_path / "a.png"
    for path, level in zip(pair, (10, 50), strict=True):
        cv2.imwrite(str(path), make_flat_image(level))
    rrpn("interpolate", *pair, *BLEND, "-o", tmp_path / "middle.png")
    assert (cv2.imread(str(tmp_path / "middle.png")) == 30).all()
    rrpn(
        "interpolate",
        *pair,
        *BLEND,
        "--factor",
        4,
        "--input-fps",
        1,
        "--lossless",
        "-o",
        tmp_path / "v.mkv",
    )
    actual = [
        (f.time, f.to_ndarray(format="rgb24")[0, 0, 0]) for f in read_frames(tmp_path / "v.mkv")
    ]
    assert actual[:5] == [(step / 4, 10 + 10 * step) for step in range(5)]
    refused("%06d.png", "interpolate", *pair, "--factor", 4, "-o", tmp_path / "many.png")
    refused("is the input", "interpolate", *pair, "-o", pair[1], "--overwrite")


def test_a_sequence_replaces_an_older_one_atomically_and_only_with_overwrite(
    rrpn, refused, tmp_path
):
    clip, target = write_clip(tmp_path / "in.mp4", pan(2)), tmp_path / "out" / "%02d.png"
    rrpn("interpolate", clip, *BLEND, "--factor", 3, "-o", target)
    (tmp_path / "out" / "7.png").write_text("not of this sequence")
    refused("already exists", "interpolate", clip, *BLEND, "-o", target)
    rrpn("interpolate", clip, *BLEND, "-o", target, "--overwrite")
    assert sorted(path.stem for path in target.parent.iterdir()) == ["00", "01", "02", "03", "7"]


def test_gif_preserves_colours_and_variable_durations(rrpn, refused, tmp_path):
    first, *rest = (Image.fromarray(make_flat_image((level, 20, 40))) for level in (10, 30, 50))
    first.save(
        source := tmp_path / "in.gif", save_all=True, append_images=rest, duration=[100, 200, 100]
    )
    assert rrpn("interpolate", source, *BLEND, "-o", tmp_path / "out.gif")[0] == 0
    gif, actual = Image.open(tmp_path / "out.gif"), []
    for index in range(gif.n_frames):
        gif.seek(index)
        actual.append((gif.convert("RGB").getpixel((0, 0)), gif.info["duration"]))
    expected = zip((10, 20, 30, 40, 50, 50), (50, 50, 100, 100, 50, 50), strict=True)
    assert actual == [((level, 20, 40), duration) for level, duration in expected]
    refused("at most 50", "interpolate", source, "--fps", 60, "-o", tmp_path / "fast.gif")
    source.write_bytes(source.read_bytes()[:-9])
    status, _, err = rrpn("interpolate", source, *BLEND, "-o", tmp_path / "truncated.mkv")
    assert status == 0
    assert "truncated" in err
    assert len(read_frames(tmp_path / "truncated.mkv")) in (4, 6)


def test_reads_stdin_and_writes_stdout(tmp_path, environment):
    source = write_clip(tmp_path / "in.y4m", pan(3), codec="rawvideo")
    command = [sys.executable, "-m", "rrpn_jax", "interpolate", "-", "-o", "-", *BLEND]
    complete, truncated = (
        subprocess.run(command, input=content, capture_output=True, env=environment)
        for content in (source.read_bytes(), source.read_bytes()[:-100])
    )
    (target := tmp_path / "out.y4m").write_bytes(complete.stdout)
    assert [*map(plane_bytes, read_frames(target)[::2])] == [*map(plane_bytes, read_frames(source))]
    with av.open(target) as file:
        assert file.streams.video[0].average_rate == 20
    assert (complete.returncode, truncated.returncode) == (0, 0)
    assert truncated.stdout.count(b"FRAME\n") == 4
    assert re.search("truncated.*the 2 decodable frames", truncated.stderr.decode())


def test_broken_pipe_is_reported(tmp_path, environment):
    source = write_clip(tmp_path / "in.y4m", pan(3), codec="rawvideo")
    command = [sys.executable, "-m", "rrpn_jax", "interpolate", source, "-o", "-", *BLEND]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environment, text=True) as process:
        process.stdout.close()
        assert process.stderr.read().splitlines() == ["rrpn: -: cannot be written (Broken pipe)"]
    assert process.returncode == 1


def write_images(directory, suffix=".png", options=()):
    directory.mkdir()
    for index, image in enumerate(pan(3)):
        cv2.imwrite(str(directory / f"{index}{suffix}"), image, options)
    return directory


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".jpg", ()), (".jpg", (cv2.IMWRITE_JPEG_PROGRESSIVE, 1))]
    + [(suffix, ()) for suffix in (".png", ".tif", ".bmp", ".webp")],
)
def test_a_truncated_image_is_refused(refused, tmp_path, suffix, options):
    path = write_images(tmp_path / "in", suffix, options) / f"2{suffix}"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    for source in (path.parent, path):
        refused(f"{path}: ", "interpolate", source, *BLEND, "-o", tmp_path / "out.mkv")


def test_a_jpeg_may_have_restart_markers_and_trailing_data(convert_video, tmp_path):
    path = write_images(tmp_path / "in", ".jpg", (cv2.IMWRITE_JPEG_RST_INTERVAL, 1)) / "1.jpg"
    path.write_bytes(path.read_bytes() + b"trailer")
    assert len(read_frames(convert_video(path.parent, ".mkv"))) == 6


def test_oversized_png_is_refused_from_its_header(refused, tmp_path):
    path = write_images(tmp_path / "in") / "1.png"
    content = path.read_bytes()
    path.write_bytes(content[:16] + struct.pack(">II", 40_000, 40_000) + content[24:])
    for source in (path.parent, path):
        refused("not 40000x40000", "interpolate", source, *BLEND, "-o", tmp_path / "out.mkv")


@pytest.mark.parametrize("compression", ["raw", "jpeg"])
def test_every_page_of_a_tiff_is_a_frame(rrpn, refused, tmp_path, compression):
    first, *rest = (Image.fromarray(make_flat_image(level)) for level in (10, 20, 30))
    first.save(
        source := tmp_path / "in.tif", save_all=True, append_images=rest, compression=compression
    )
    assert rrpn("interpolate", source, *BLEND, "-o", tmp_path / "out" / "%d.png")[0] == 0
    assert read_max_values(tmp_path / "out") == [10, 15, 20, 25, 30, 30]
    refused("exactly two", "interpolate", source, source, *BLEND, "-o", tmp_path / "middle.png")
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    refused("truncated", "interpolate", source, *BLEND, "-o", tmp_path / "out.mkv")


def test_directory_is_read_as_videos_unless_it_has_a_longer_sequence(rrpn, refused, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    images = write_images(tmp_path / "images")
    for path in (videos / "1.mp4", videos / "2.mp4", images / "preview.mp4"):
        write_clip(path, pan(2))
    for name in ("1.jpg", "2.jpg", "poster.jpg"):
        cv2.imwrite(str(videos / name), make_flat_image(9))
    expected = {videos: ["1.mp4", "2.mp4"], images: [f"{index:06}.png" for index in range(6)]}
    for source, names in expected.items():
        assert rrpn("interpolate", source, *BLEND, "-o", source / "out")[0] == 0
        assert sorted(path.name for path in source.glob("out/*")) == names
    refused("contains 2 video", "interpolate", videos, *BLEND, "-o", tmp_path / "out.mp4")


def test_output_is_not_mixed_into_the_input_directory(refused, tmp_path):
    source = write_images(tmp_path / "in")
    (link := tmp_path / "link").symlink_to(source)
    for inputs, target in (
        ([source], link),
        ([source], source / "a%d.jpg"),
        (source.iterdir(), source),
    ):
        refused("is the input directory", "interpolate", *inputs, *BLEND, "-o", target)


def test_overwriting_keeps_images_outside_the_sequence(convert_video, tmp_path):
    source = write_images(tmp_path / "in")
    for index in (*range(8), 9, 20240101):
        (tmp_path / f"out{index}.png").write_text("old")
    convert_video(source, "%d.png", overwrite=True)
    assert {int(path.stem[3:]) for path in tmp_path.glob("*.png")} == {*range(6), 9, 20240101}


@pytest.mark.parametrize(
    ("suffix", "name"), [(".mp4", "out.mp4"), (".y4m", "out.y4m"), ("%d.png", "out3.png")]
)
def test_a_file_created_during_the_job_is_kept(convert_video, tmp_path, suffix, name):
    source, path = write_images(tmp_path / "in"), tmp_path / name
    with pytest.raises(rrpn_jax.InputError, match="already exists"):
        convert_video(source, suffix, progress=lambda *_: path.write_text("other data"))
    assert sorted(tmp_path.iterdir()) == [source, path]
    assert path.read_text() == "other data"


def test_stdout_contains_no_messages_when_stderr_is_closed(tmp_path, environment):
    source = write_clip(tmp_path / "in.y4m", pan(3), codec="rawvideo")
    command = ["sh", "-c", '"$@" 2>&-', "sh", sys.executable, "-m", "rrpn_jax", "interpolate"]
    stream = subprocess.check_output([*command, source, "-o", "-", *BLEND], env=environment)
    assert len(stream.partition(b"\n")[2]) == 6 * (len(b"FRAME\n") + 32 * 48 * 3 // 2)


def test_sighup_leaves_no_temporary_file(tmp_path, environment):
    source = write_clip(tmp_path / "in.y4m", pan(40), codec="rawvideo")
    command = [sys.executable, "-m", "rrpn_jax", "interpolate", "-", "-o", tmp_path / "out.mp4"]
    # The job would inherit an ignored SIGHUP from nohup.
    handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen([*command, *BLEND], stdin=subprocess.PIPE, env=environment) as process:
        signal.signal(signal.SIGHUP, handler)
        process.stdin.write(source.read_bytes())
        process.stdin.flush()
        while process.poll() is None and not any(tmp_path.glob(".*.partial")):
            time.sleep(0.01)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [source])
