"""Pixel formats and colour metadata are preserved, or their loss is reported."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.sidedata.sidedata import Type as SideDataType
from skimage.metrics import peak_signal_noise_ratio as psnr

import rrpn_jax
from rrpn_jax.video.pixels import get_format_info
from rrpn_jax.video.temporal.planes import interpolate_planes
from tests.media import pan, plane_bytes, read_frames, texture, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize(
    ("pix_fmt", "size", "suffix"),
    [
        ("yuv420p", (13, 11), ".mp4"),
        ("yuv420p", (1, 1), ".mkv"),
        ("yuv422p10le", (40, 14), ".mov"),
        ("yuv420p12le", (32, 32), ".mp4"),
        ("yuv444p16le", (6, 6), ".mkv"),
        ("yuv411p", (6, 10), ".mkv"),
        ("gray", (32, 32), ".mp4"),
        ("gray16le", (6, 6), ".mkv"),
        ("yuva444p16le", (6, 6), ".mkv"),
        ("gbrp10le", (6, 6), ".mkv"),
        ("yuv420p10le", (6, 6), ".y4m"),
    ],
)
def test_lossless_output_preserves_the_format_and_input_frames(
    convert_video, tmp_path, pix_fmt, size, suffix
):
    images = [texture(*size), texture(*size) // 2]
    source = write_clip(tmp_path / "in.mkv", images, codec="ffv1", pix_fmt=pix_fmt)
    frames, input_frames = (
        read_frames(convert_video(source, suffix, lossless=True)),
        read_frames(source),
    )
    assert {(f.format.name, f.height, f.width) for f in frames} == {(pix_fmt, *size)}
    assert [*map(plane_bytes, frames[::2])] == [*map(plane_bytes, input_frames)]
    dtype = np.uint8 if frames[0].format.components[0].bits == 8 else np.uint16
    first, middle, last = (np.frombuffer(b"".join(plane_bytes(f)), dtype) for f in frames[:3])
    assert np.abs(middle - (first / 2 + last / 2)).max() <= 0.51


def test_identical_input_planes_are_reproduced_exactly(fast):
    first = [np.uint16(texture(*size)[..., 0]) * 4 for size in ((32, 48), (16, 24), (16, 24))]
    actual = interpolate_planes(
        fast, first, first, np.float32(0.3), levels=1, format_info=get_format_info("yuv420p10le")
    )
    for plane, expected in zip(actual, first, strict=True):
        np.testing.assert_array_equal(plane, expected)


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "h264"), (".mov", "h264"), (".mkv", "h264"), (".webm", "vp9")]
)
def test_default_codec_matches_the_extension_and_exceeds_39_db(tmp_path, footage, suffix, codec):
    source = write_clip(tmp_path / "in.mp4", [frame[:144, 200:456] for frame in footage])
    rrpn_jax.interpolate_video(source, target := tmp_path / f"out{suffix}", model="blend")
    with av.open(target) as file:
        assert file.streams.video[0].codec_context.name == codec
    # OpenCV bundles an independent build of FFmpeg.
    before, after = (cv2.VideoCapture(str(path)).read()[1] for path in (source, target))
    assert psnr(before, after) > 39


@pytest.mark.parametrize("codec", ["hevc", "vp9", "av1", "ffv1", "prores", "png"])
def test_a_codec_can_be_chosen_and_prints_nothing(convert_video, tmp_path, capfd, codec):
    target = convert_video(
        write_clip(tmp_path / "in.mp4", pan(2, (64, 64))),
        ".mov" if codec == "png" else ".mkv",
        codec=codec,
        crf=20,
    )
    with av.open(target) as file:
        assert file.streams.video[0].codec_context.codec.canonical_name == codec
    assert [len(frame.format.components) for frame in read_frames(target)] == [3] * 4
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("suffix", "pix_fmt", "expected_loss"),
    [(".mp4", "yuva420p", "alpha"), (".webm", "yuv420p16le", "depth")],
)
def test_conversion_loss_is_logged_before_the_first_frame(
    convert_video, tmp_path, caplog, suffix, pix_fmt, expected_loss
):
    source = write_clip(tmp_path / "in.mkv", pan(2, (64, 64)), codec="ffv1", pix_fmt=pix_fmt)
    logs = []
    convert_video(source, suffix, crf=16, progress=lambda *_: logs.append(caplog.text))
    assert expected_loss in logs[0]
    with pytest.raises(rrpn_jax.InputError, match="losslessly"):
        convert_video(source, suffix, lossless=True, overwrite=True)


def test_alpha_is_warped_without_colour_fringes(convert_video, tmp_path):
    def create_image(left):
        rgba = np.zeros((32, 48, 4), np.uint8)
        rgba[8:24, left : left + 16] = 255
        return rgba

    source = write_clip(
        tmp_path / "in.mov", [create_image(12), create_image(16)], codec="png", pix_fmt="rgba"
    )
    target = convert_video(source, ".mov", model="lucas_kanade", levels=2, crf=16)
    middle = read_frames(target)[1].to_ndarray(format="rgba")
    assert np.abs(middle[..., 3] - create_image(14)[..., 3].astype(int)).mean() < 2
    assert middle[middle[..., 3] > 20, :3].min() > 245


def test_alpha_round_trips_through_webm(convert_video, tmp_path):
    images = [np.dstack([p, np.full(p.shape[:2], 90, np.uint8)]) for p in pan(2)]
    source = write_clip(tmp_path / "in.mov", images, codec="png", pix_fmt="rgba")
    round_trip = convert_video(convert_video(source, ".webm"), ".mkv", codec="ffv1")
    assert read_frames(round_trip)[1].to_ndarray(format="rgba")[..., 3] == pytest.approx(90, abs=1)


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "suffix"),
    [
        ("ffv1", "bgr0", ".mp4"),
        ("ffv1", "gray", ".webm"),
        ("mjpeg", "yuvj420p", ".mp4"),
        ("mjpeg", "yuvj420p", ".webm"),
    ],
)
def test_a_converted_frame_keeps_its_colours(convert_video, tmp_path, codec, pix_fmt, suffix):
    image = np.full((14, 14, 3), (240, 200, 30), np.uint8)
    source = write_clip(tmp_path / "in.mkv", [image] * 2, codec=codec, pix_fmt=pix_fmt)
    frames = read_frames(source)[0], read_frames(convert_video(source, suffix, crf=1))[1]
    before, after = (frame.to_ndarray(format="rgb24").astype(int) for frame in frames)
    assert not frames[1].format.is_rgb
    assert np.abs(after - before).max() <= 3


def test_rgb_conversion_uses_the_input_matrix(convert_video, tmp_path):
    def set_bt709(video):
        video.codec_context.colorspace = 1

    source = write_clip(
        tmp_path / "in.mp4", [np.full((16, 16, 3), (200, 60, 40), np.uint8)], configure=set_bt709
    )
    y, u, v = (plane[0] for plane in plane_bytes(read_frames(source)[0]))
    y, u, v = (y - 16) / 219, (u - 128) / 224, (v - 128) / 224
    expected = 255 * np.array([y + 1.8556 * u, y - 0.1873 * u - 0.4681 * v, y + 1.5748 * v])
    convert_video(source, "%d.png")
    assert cv2.imread(str(tmp_path / "out1.png"))[8, 8] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_rotation_aspect_colour_tags_and_hdr_metadata_are_preserved(
    convert_video, tmp_path, suffix
):
    def configure(video):
        video.set_display_rotation(90)
        codec = video.codec_context
        codec.sample_aspect_ratio = Fraction(4, 3)
        codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range = 9, 9, 16, 2
        display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
        codec.options["x264-params"] = f"mastering-display={display}:cll=1000,400"

    source = write_clip(
        tmp_path / "in.mp4", pan(2, (64, 64)), pix_fmt="yuv420p10le", configure=configure
    )
    with av.open(convert_video(source, suffix, crf=16)) as file:
        frame = next(file.decode(video=0))
        aspect = float(file.streams.video[0].sample_aspect_ratio)
    # WebM stores the display width as an integer.
    assert (frame.width, aspect) == (64, 85 / 64 if suffix == ".webm" else 4 / 3)
    tags = frame.rotation, frame.colorspace, frame.color_primaries, frame.color_trc
    assert (*tags, frame.color_range, frame.format.name) == (90, 9, 9, 16, 2, "yuv420p10le")
    display = np.frombuffer(frame.side_data[SideDataType.MASTERING_DISPLAY_METADATA], np.int32)
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]
    assert display[:20:2] / display[1:20:2] == pytest.approx(expected, abs=1e-4)
    assert struct.unpack("2I", frame.side_data[SideDataType.CONTENT_LIGHT_LEVEL]) == (1000, 400)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_images_are_rotated_by_the_display_matrix(convert_video, tmp_path, degrees):
    source = write_clip(
        tmp_path / "in.mov", pan(1), codec="png", pix_fmt="rgb24",
        configure=lambda video: video.set_display_rotation(degrees),
    )  # fmt: skip
    convert_video(source, "%d.png")
    actual = cv2.imread(str(tmp_path / "out1.png"), cv2.IMREAD_COLOR_RGB)
    np.testing.assert_array_equal(actual, np.rot90(pan(1)[0], degrees // 90))


def test_yuv4mpeg_stores_the_pixel_aspect(convert_video, tmp_path):
    def set_pixel_aspect(video):
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)

    target = convert_video(
        write_clip(tmp_path / "in.mp4", pan(2), configure=set_pixel_aspect), ".y4m"
    )
    with av.open(target) as file:
        assert file.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_interlaced_video_is_deinterlaced(convert_video, tmp_path):
    def set_interlaced(video):
        video.codec_context.options |= {"flags": "+ildct", "x264-params": "bff=1"}

    fields = pan(10, (64, 64), speed=5)
    interlaced = [
        np.where(np.arange(64)[:, None, None] % 2, *fields[k : k + 2]) for k in range(0, 10, 2)
    ]
    target = convert_video(write_clip(tmp_path / "in.mp4", interlaced, configure=set_interlaced))
    frames = read_frames(target)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 20)
    assert not any(frame.interlaced_frame for frame in frames)
    assert (
        psnr(fields[4], frames[4].to_ndarray(format="rgb24")) > psnr(fields[4], interlaced[2]) + 6
    )


def write_flat_clip(path, rgb, matrix, pix_fmt="yuv420p", size=(16, 16), **tags):
    """One lossless frame of one colour. `tags` are attributes of the codec context."""
    frame = av.VideoFrame.from_ndarray(np.full((*size, 3), rgb, np.uint8))
    frame = frame.reformat(
        format=pix_fmt, dst_colorspace=matrix, dst_color_range=tags.get("color_range")
    )
    with av.open(path, "w") as output:
        stream = output.add_stream("ffv1", 10)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *size, pix_fmt
        for name, value in ({"colorspace": frame.colorspace} | tags).items():
            setattr(codec, name, value)
        output.mux(stream.encode(frame) + stream.encode(None))
    return path


@pytest.mark.parametrize("suffix", ["%d.jpg", ".y4m"])
@pytest.mark.parametrize(
    ("pix_fmt", "matrix", "color_range"),
    [("yuv420p", 1, 1), ("yuv420p", 1, 2), ("yuv420p", 9, 1), ("bgr0", None, 2)],
)
def test_untagged_outputs_use_bt601(convert_video, tmp_path, suffix, pix_fmt, matrix, color_range):
    rgb = (32, 192, 64)
    source = write_flat_clip(tmp_path / "in.mkv", rgb, matrix, pix_fmt, color_range=color_range)
    target = convert_video(source, suffix, crf=16)
    if suffix == ".y4m":
        images = [frame.to_ndarray(format="rgb24") for frame in read_frames(target)]
    else:
        images = [cv2.imread(str(target) % index, cv2.IMREAD_COLOR_RGB) for index in (0, 1)]
    assert np.abs(np.int16(images) - rgb).max() <= 4


def test_full_range_input_keeps_its_colours_in_prores(convert_video, tmp_path):
    source = write_flat_clip(tmp_path / "in.mkv", (32, 192, 64), 5, color_range=2)
    frame = read_frames(convert_video(source, ".mov", codec="prores", crf=16))[1]
    assert np.abs(np.int16(frame.to_ndarray(format="rgb24")) - (32, 192, 64)).max() <= 3


def test_hd_yuv4mpeg_keeps_its_code_values(convert_video, tmp_path, caplog):
    source = write_flat_clip(tmp_path / "in.mkv", (32, 192, 64), 1, size=(8, 1280))
    frame = read_frames(convert_video(source, ".y4m", crf=16))[0]
    assert plane_bytes(frame) == plane_bytes(read_frames(source)[0])
    assert "colour tags (matrix)" in caplog.text


@pytest.mark.parametrize("suffix", ["%d.jpg", "%d.tif"])
def test_untagged_images_are_converted_to_srgb(convert_video, tmp_path, caplog, suffix):
    linear = {"color_trc": 8, "color_primaries": 1}
    source = write_flat_clip(tmp_path / "in.mkv", 55, 1, "yuv420p10le", **linear)
    image = cv2.imread(str(convert_video(source, suffix, crf=16)) % 1)
    assert np.abs(np.int16(image) - 128).max() <= 4
    assert "converting to sRGB" in caplog.text


def test_png_keeps_the_transfer_and_primaries(convert_video, tmp_path):
    tags = {"color_trc": 16, "color_primaries": 9}
    source = write_flat_clip(tmp_path / "in.mkv", 99, 9, "yuv420p10le", **tags)
    (frame,) = read_frames(str(convert_video(source, "%d.png", crf=16)) % 1)
    assert {name: getattr(frame, name) for name in tags} == tags


@pytest.mark.parametrize(
    ("pix_fmt", "suffix", "options", "expected"),
    [
        ("bgr0", ".mp4", {}, ("h264", "yuv420p")),
        ("bgr0", ".mov", {}, ("h264", "yuv420p")),
        ("bgr0", ".webm", {}, ("vp9", "yuv420p")),
        ("gray", ".mp4", {}, ("h264", "yuv420p")),
        ("yuv420p10le", ".mp4", {}, ("hevc", "yuv420p10le")),
        ("yuv422p10le", ".mp4", {}, ("hevc", "yuv420p10le")),
        ("yuv422p10le", ".mov", {}, ("prores", "yuv422p10le")),
        ("yuv444p", ".mkv", {}, ("h264", "yuv444p")),
        ("bgr0", ".mp4", {"pixel_format": "yuv444p"}, ("h264", "yuv444p")),
    ],
)
def test_default_encodings_are_playable(
    convert_video, tmp_path, pix_fmt, suffix, options, expected
):
    source = write_clip(tmp_path / "in.mkv", pan(1, (32, 32)), codec="ffv1", pix_fmt=pix_fmt)
    target = convert_video(source, suffix, crf=16, **options)
    with av.open(target) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.codec.canonical_name, codec.pix_fmt) == expected
    if suffix in (".mp4", ".mov"):
        assert target.read_bytes().index(b"moov") < target.read_bytes().index(b"mdat")


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", None), (".mkv", "ffv1"), (".mkv", "vp9"), (".y4m", None)]
)
def test_chroma_siting_and_pixel_aspect_are_kept(convert_video, tmp_path, suffix, codec):
    tags = {"chroma_sample_location": 3, "sample_aspect_ratio": Fraction(3, 2)}
    source = write_flat_clip(tmp_path / "in.mkv", 99, 5, **tags)
    with av.open(convert_video(source, suffix, codec=codec)) as file:
        frame = next(file.decode(video=0))
        aspect = file.streams.video[0].sample_aspect_ratio
    assert (frame.width, frame.chroma_location, aspect) == (16, 3, Fraction(3, 2))
