"""Frame rates, timestamps, slow motion, time ranges and audio synchronization."""

from fractions import Fraction

import av
import jax
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio as psnr

import rrpn_jax
from rrpn_jax.video.temporal.interpolation import InputFrame, interpolate_spans
from rrpn_jax.video.temporal.timing import Retiming, Span, parse_rate
from tests.media import (
    BEEP_AT,
    beep_time,
    pan,
    plane_bytes,
    read_audio,
    read_frames,
    times,
    write_clip,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")
FILM_RATE = Fraction(24000, 1001)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_doubling_preserves_input_frames_and_duration(convert_video, tmp_path, suffix):
    source = write_clip(tmp_path / "in.mp4", pan(5))
    target = convert_video(source, suffix)
    assert times(target) == [Fraction(index, 20) for index in range(10)]
    assert [*map(plane_bytes, read_frames(target)[::2])] == [*map(plane_bytes, read_frames(source))]
    with av.open(target) as file:
        assert file.duration / av.time_base == 0.5


@pytest.mark.parametrize(("factor", "fps", "step"), [(4, None, 1), (None, "40/3", 3)])
def test_interpolated_frames_match_their_timestamps(convert_video, tmp_path, factor, fps, step):
    ground_truth = pan(13, speed=1)
    source = write_clip(tmp_path / "in.mp4", ground_truth[::4])
    frames = read_frames(convert_video(source, factor=factor, fps=fps, model="fast", levels=2))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(0, 16, step) / 40)
    for frame, index in zip(frames, range(0, 13, step), strict=False):
        image = frame.to_ndarray(format="rgb24")[:, 6:-6]
        assert np.argmax([psnr(candidate[:, 6:-6], image) for candidate in ground_truth]) == index


def test_variable_frame_intervals_are_halved_exactly(convert_video, tmp_path):
    source_times = [Fraction(tenth, 10) for tenth in (0, 1, 4, 5)]
    target = convert_video(write_clip(tmp_path / "in.mkv", pan(4), times=source_times))
    assert times(target) == [Fraction(twentieth, 20) for twentieth in (0, 1, 2, 5, 8, 9, 10, 11)]


@pytest.mark.parametrize("name", ["in.mkv", "in.avi", "in.ts"])
def test_rounded_reordered_or_offset_timestamps_yield_an_exact_rate(convert_video, tmp_path, name):
    target = convert_video(write_clip(tmp_path / name, pan(12, speed=1), rate=FILM_RATE))
    assert times(target) == [index / (2 * FILM_RATE) for index in range(24)]


@pytest.mark.parametrize(
    ("name", "codec", "suffix"),
    [
        ("in.mp4", "aac", ".mp4"),
        ("in.mp4", "aac", ".mkv"),
        ("in.mp4", "aac", ".webm"),
        ("in.mkv", "libopus", ".mov"),
        ("in.mov", "pcm_s16le", ".mp4"),
        ("in.ts", "mp2", ".mp4"),
    ],
)
@pytest.mark.parametrize("fps", [None, 24])
def test_audio_stays_in_sync(convert_video, tmp_path, name, codec, suffix, fps):
    source_times = [Fraction(tenth, 10) for tenth in range(1, 6)]
    source = write_clip(tmp_path / name, pan(5), times=source_times, audio=codec)
    target = convert_video(source, suffix, fps=fps)
    assert beep_time(target) - times(target)[0] == pytest.approx(BEEP_AT - 0.1, abs=0.0015)


@pytest.mark.parametrize(
    ("text", "rate"),
    [("59.94", "60000/1001"), (23.976, "24000/1001"), ("2997/50", "2997/50"), ("12.5", "25/2")],
)
def test_rounded_ntsc_rate_is_parsed_as_its_exact_fraction(text, rate):
    assert parse_rate("fps", text) == Fraction(rate)


@pytest.mark.parametrize(("rate", "fps"), [(24, 60), (FILM_RATE, "59.94")])
def test_each_frame_is_interpolated_at_its_exact_time(convert_video, tmp_path, rate, fps):
    ramp = [np.full((16, 16, 3), 10 * level, np.uint8) for level in range(12)]
    source = write_clip(tmp_path / "in.mkv", ramp, rate=rate, codec="ffv1", pix_fmt="bgr0")
    target = convert_video(source, fps=fps)
    assert times(target) == [index / (Fraction(5, 2) * rate) for index in range(30)]
    levels = [frame.to_ndarray(format="rgb24")[0, 0, 0] for frame in read_frames(target)]
    assert levels == [min(4 * index, 110) for index in range(30)]


def test_audio_is_within_a_millisecond_after_ten_minutes(convert_video, tmp_path):
    frame_count, marked_index = 14_386, 14_380
    images = [
        np.full((2, 2, 3), 255 * (index == marked_index), np.uint8) for index in range(frame_count)
    ]
    source = write_clip(
        tmp_path / "in.mkv", images, rate=FILM_RATE, codec="ffv1", audio="pcm_s16le",
        beep_at=float(marked_index / FILM_RATE), sample_rate=8000,
    )  # fmt: skip
    target = convert_video(source, ".mov")
    frames = read_frames(target)
    brightest = max(frames[-30:], key=lambda frame: frame.to_ndarray()[0, 0])
    assert len(frames) == 2 * frame_count
    assert beep_time(target) == pytest.approx(brightest.time, abs=0.001)
    assert brightest.time == pytest.approx(marked_index / FILM_RATE, abs=1e-6)


@pytest.mark.parametrize(("slow", "frame_count"), [(4, 40), (2.5, 25)])
def test_slow_motion_keeps_the_rate_and_stretches_the_audio(
    convert_video, tmp_path, caplog, slow, frame_count
):
    caplog.set_level("INFO")
    target = convert_video(write_clip(tmp_path / "in.mp4", pan(10), audio="aac"), slow=slow)
    assert times(target) == [Fraction(index, 10) for index in range(frame_count)]
    assert beep_time(target) == pytest.approx(slow * BEEP_AT, abs=0.1)
    samples = np.concatenate([frame.to_ndarray()[0] for frame in read_audio(target)[0]])
    assert len(samples) / 48_000 == pytest.approx(slow, abs=0.15)
    assert np.abs(np.fft.rfft(samples)).argmax() * 48_000 / len(samples) == pytest.approx(
        1000, abs=20
    )
    assert "slowed to match" in caplog.text


@pytest.mark.parametrize("fps", [None, 24])
@pytest.mark.parametrize("name", ["in.mp4", "in.ts", "in.avi"])
def test_time_ranges_concatenate_to_the_full_output(convert_video, tmp_path, name, fps):
    def set_short_gop(video):
        video.codec_context.gop_size = 4

    source = write_clip(tmp_path / name, pan(20, speed=1), configure=set_short_gop)
    expected = read_frames(convert_video(source, fps=fps))
    segments = [
        (start + frame.time, plane_bytes(frame))
        for start, end in ((0, 0.53), (0.53, "0:01.3"), (1.3, None))
        for frame in read_frames(
            convert_video(source, fps=fps, start=start, end=end, overwrite=True)
        )
    ]
    assert [planes for _, planes in segments] == [*map(plane_bytes, expected)]
    assert [time for time, _ in segments] == pytest.approx([f.time for f in expected], abs=0.001)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_time_range_keeps_audio_in_sync(convert_video, tmp_path, suffix):
    source = write_clip(tmp_path / "in.mp4", pan(30), audio="aac", beep_at=1.75)
    target = convert_video(source, suffix, start=1.5, end=2)
    assert beep_time(target) == pytest.approx(0.25, abs=0.0015)
    with av.open(target) as file:
        assert file.duration / av.time_base == pytest.approx(0.5, abs=0.05)


def test_interpolate_frames_is_lazy_and_preserves_dtype():
    buffer, reads = np.zeros((8, 8, 3), np.uint16), []

    def generate_frames():
        while True:
            buffer[:] = 300 * len(reads)
            reads.append(None)
            yield buffer

    frames = rrpn_jax.interpolate_frames(generate_frames(), 3, model="blend")
    outputs = [next(frames) for _ in range(60)]
    assert [frame[0, 0, 0] for frame in outputs] == list(range(0, 6000, 100))
    assert outputs[1].dtype == np.uint16
    assert len(reads) < 26


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
def test_spans_are_distributed_across_the_devices():
    def predict_planes(model, first, last, t):
        used_devices.append(*first[0].devices())
        return [first[0] + last[0]]

    planes = [[np.full((8, 8), level, np.uint8)] for level in range(5)]
    frames, used_devices = [InputFrame(None, item, item) for item in planes], []
    spans = [Span(frames[k], frames[k + 1], Fraction(k), Fraction(k + 1)) for k in range(4)]
    devices = jax.devices()[:2]
    outputs = [
        *interpolate_spans(
            rrpn_jax.load("blend"), predict_planes, spans, Retiming(2), devices=devices
        )
    ]
    assert [item.planes[0][0, 0] for item in outputs[1::2]] == [1, 3, 5, 7]
    assert used_devices == 2 * devices


def test_a_single_frame_is_repeated(convert_video, tmp_path):
    assert len(read_frames(convert_video(write_clip(tmp_path / "a: 100% [ü].mp4", pan(1))))) == 2


def test_interrupt_preserves_the_old_output_and_leaves_no_temporary_file(convert_video, tmp_path):
    source = write_clip(tmp_path / "in.mp4", pan(5))
    (tmp_path / "out.mp4").write_text("old content")

    def raise_interrupt(completed, total):
        assert total == 5
        if completed == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert_video(source, overwrite=True, progress=raise_interrupt)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.mp4", "out.mp4"]
    assert (tmp_path / "out.mp4").read_text() == "old content"
