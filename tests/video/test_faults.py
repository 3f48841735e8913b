"""Invalid input, I/O errors and memory use."""

import contextlib
import errno
import resource
import socket
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from rrpn_jax import InputError
from rrpn_jax.video.input.reader import decode_video
from tests.media import pan, read_frames, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")
BLEND = ["--model", "blend"]
CLIPS = {
    "in.mp4": "libx264",
    "in.mkv": "libx264",
    "in.avi": "mpeg4",
    "in.y4m": "rawvideo",
    "in.ts": "libx264",
}


def write_long_clip(path):
    options = {".mp4": {"movflags": "faststart"}, ".mkv": {"cluster_time_limit": "500"}}
    return write_clip(path, pan(60), codec=CLIPS[path.name], options=options.get(path.suffix))


def count_decodable_frames(path):
    frame_count = 0
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for packet in container.demux(video=0):
            with contextlib.suppress(av.FFmpegError):
                frame_count += len(packet.decode())
    return frame_count


def assert_damage_is_reported(rrpn, source):
    target = source.with_name("out.mp4")
    status, _, err = rrpn("interpolate", source, *BLEND, "-o", target)
    expected_count = count_decodable_frames(source)
    assert status == 0
    assert f"{source.name}: the file is damaged" in err
    assert f"using the {expected_count} decodable frames" in err
    assert len(read_frames(target)) == 2 * expected_count > 0


@pytest.mark.parametrize("name", [name for name in CLIPS if name != "in.y4m"])
def test_damaged_file_yields_decodable_frames_and_a_warning(rrpn, tmp_path, name):
    content = bytearray(write_long_clip(source := tmp_path / name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 2000] = bytes(2000)
    source.write_bytes(content)
    assert_damage_is_reported(rrpn, source)
    with pytest.raises(InputError, match="the file is damaged"):
        list(decode_video(source))


@pytest.mark.parametrize("name", CLIPS)
def test_truncated_file_yields_decodable_frames_and_a_warning(rrpn, tmp_path, name):
    content = write_long_clip(source := tmp_path / name).read_bytes()
    source.write_bytes(content[: len(content) * 2 // 3 - 1])
    assert_damage_is_reported(rrpn, source)
    if name != "in.ts":
        with pytest.raises(InputError, match="truncated"):
            list(decode_video(source))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp"])
@pytest.mark.parametrize("fraction", [0.5, 0.97])
def test_truncated_image_is_refused(refused, tmp_path, suffix, fraction):
    content = cv2.imencode(suffix, pan(1, (64, 96))[0])[1].tobytes()
    paths = tmp_path / f"intact{suffix}", tmp_path / f"truncated{suffix}"
    paths[0].write_bytes(content)
    paths[1].write_bytes(content[: int(len(content) * fraction)])
    refused(paths[1].name, "interpolate", *paths, *BLEND, "-o", tmp_path / "out.mkv")


def test_jpeg_with_trailing_data_is_accepted(tmp_path):
    content = cv2.imencode(".jpg", pan(1)[0])[1].tobytes()
    (path := tmp_path / "motion.jpg").write_bytes(content + b"ftypmp42\xff\xda")
    assert [frame.width for frame in decode_video(path)] == [48]


def test_a_change_of_size_is_scaled_and_reported(convert_video, tmp_path, caplog):
    parts = [write_clip(tmp_path / f"{side}.h264", pan(3, (side, side))) for side in (32, 48)]
    (tmp_path / "in.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert [frame.width for frame in read_frames(convert_video(tmp_path / "in.h264"))] == [32] * 12
    assert "48x48" in caplog.text


@contextlib.contextmanager
def limit_file_size(size):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.y4m", "out.gif", "out/%d.png"])
def test_write_error_prints_one_line_and_leaves_no_output(rrpn, tmp_path, name, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = write_clip(tmp_path / "in.mp4", pan(10))
    with limit_file_size(2000):
        status, _, err = rrpn("interpolate", source, *BLEND, "-o", tmp_path / name)
    assert status == 1
    assert "cannot be written" in err.splitlines()[-1]
    assert [*tmp_path.iterdir()] == [source]


def test_unwritable_directory_prints_one_line(refused, tmp_path, monkeypatch):
    source = write_clip(tmp_path / "in.mp4", pan(2))

    # File permissions do not apply to root.
    def raise_permission_error(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "touch", raise_permission_error)
    refused("Permission denied", "interpolate", source, *BLEND, "-o", tmp_path / "out.mp4")


def test_oversized_frame_is_refused_from_its_header(refused, tmp_path):
    (tmp_path / "in.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 C420\nFRAME\n")
    refused("36,000,000", "interpolate", tmp_path / "in.y4m", "-o", tmp_path / "out.mp4")


def test_a_playlist_opens_no_connection(refused, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        (tmp_path / "in.m3u8").write_text(playlist)
        refused("in.m3u8", "interpolate", tmp_path / "in.m3u8", "-o", tmp_path / "out.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_special_characters_are_literal_and_batch_continues_after_a_failure(
    rrpn, refused, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = ["http:a b.mp4", "%03d [日本語].mkv", "old.avi"]
    for name in names:
        write_clip(Path(name), pan(2))
    Path("bad.mp4").write_text("words")
    status, out, err = rrpn("interpolate", "bad.mp4", *names, *BLEND, "-o", "done: 100%")
    assert (status, len(out.splitlines())) == (1, 3)
    assert "bad.mp4" in err
    written = {path.name: len(read_frames(path)) for path in Path("done: 100%").iterdir()}
    assert written == dict.fromkeys([*names[:2], "old.mkv"], 4)
    refused("need a directory", "interpolate", *names, "-o", "one.mp4")
    refused("is an input", "interpolate", *names, "-o", ".", "--overwrite")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_length(convert_video, tmp_path):
    def record_rss(*_):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        rss_bytes.append(pages * resource.getpagesize())

    images, rss_bytes = [np.full((256, 512, 3), level, np.uint8) for level in range(2)] * 100, []
    source = write_clip(tmp_path / "in.mkv", images, codec="ffv1", pix_fmt="yuv444p")
    convert_video(source, ".mkv", codec="ffv1", progress=record_rss)
    # Retaining every frame would use 70 MB.
    assert max(rss_bytes) - max(rss_bytes[:20]) < 30e6
