"""Timestamp discontinuities, edit lists, audio format changes, stream selection and timecodes."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from av.stream import Disposition

from rrpn_jax.video.output.timecode import convert_timecode
from rrpn_jax.video.temporal.timing import iter_spans
from tests.media import BEEP_AT, beep_time, pan, read_audio, read_frames, remux, times, write_clip

pytestmark = pytest.mark.usefixtures("quick_compilation")
NTSC = Fraction(30000, 1001)


def shift_packet(packet, seconds):
    ticks = round(seconds / packet.time_base)
    packet.pts += ticks
    packet.dts = None if packet.dts is None else packet.dts + ticks


def concatenate_files(paths, target):
    target.write_bytes(b"".join(path.read_bytes() for path in paths))
    return target


def get_relative_times(path):
    absolute = times(path)
    return [float(time - absolute[0]) for time in absolute]


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([0, 0, 10, 20, 20, 30], [0, 5, 10, 20, 25, 30]),
        ([0, 10, 500, 30, 40], [0, 10, 20, 30, 40]),
        ([0, 10, None, 30], [0, 10, 20, 30]),
        ([0, 0, 500], [0, 10, 500]),
        ([0] * 40, list(range(0, 400, 10))),
    ],
)
def test_invalid_frame_timestamps_do_not_move_valid_ones(timestamps, expected):
    frames = [
        SimpleNamespace(pts=pts, time_base=Fraction(1, 100), duration=0) for pts in timestamps
    ]
    assert [100 * span.start for span in iter_spans(frames, Fraction(10))] == expected


@pytest.mark.parametrize("jump", [0, 100])
@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_concatenated_recordings_stay_in_sync(convert_video, tmp_path, suffix, jump):
    silent = write_clip(tmp_path / "silent.ts", pan(10), audio="mp2", beep_at=9)
    tone = write_clip(tmp_path / "tone.ts", pan(10), audio="mp2")
    tone = remux(tone, tmp_path / "shifted.ts", lambda packet, _: shift_packet(packet, jump))
    target = convert_video(concatenate_files([silent, silent, tone], tmp_path / "in.ts"), suffix)
    assert get_relative_times(target) == pytest.approx(np.arange(60) / 20, abs=0.001)
    assert beep_time(target) - times(target)[40] == pytest.approx(BEEP_AT, abs=0.03)


@pytest.mark.parametrize(("gap", "expected_gap"), [(86_400, 0), (30, 30)])
def test_only_an_implausible_gap_is_removed(convert_video, tmp_path, gap, expected_gap):
    source_times = [Fraction(index, 10) + gap * (index > 2) for index in range(6)]
    source = write_clip(tmp_path / "in.mkv", pan(6), times=source_times, codec="ffv1")
    expected = [Fraction(index, 10) + expected_gap * (index > 2) for index in range(6)]
    assert times(convert_video(source))[::2] == expected


def test_duplicate_audio_timestamp_loses_no_packet(convert_video, tmp_path):
    def repeat_timestamp(packet, index):
        if packet.stream.type == "audio":
            timestamps.append(packet.pts)
            packet.pts = packet.dts = timestamps[4 if 4 < index < 9 else index]

    timestamps = []
    intact = write_clip(tmp_path / "intact.mkv", pan(5), audio="aac")
    target = convert_video(remux(intact, tmp_path / "in.mkv", repeat_timestamp))
    assert read_audio(target)[1] == pytest.approx(read_audio(intact)[1], abs=0.015)
    assert beep_time(target) - times(target)[0] == pytest.approx(BEEP_AT, abs=0.0015)


@pytest.mark.parametrize(
    ("codec", "suffix"), [("aac", ".mkv"), ("ac3", ".mkv"), ("aac", ".mp4"), ("aac", ".webm")]
)
def test_edit_list_hides_the_same_audio_and_video(convert_video, tmp_path, codec, suffix):
    untrimmed = write_clip(tmp_path / "untrimmed.mp4", pan(15), audio=codec, beep_at=1.25)
    source = remux(untrimmed, tmp_path / "in.mp4", lambda packet, _: shift_packet(packet, -1))
    target = convert_video(source, suffix)
    assert times(target) == [Fraction(index, 20) for index in range(10)]
    assert beep_time(target) == pytest.approx(0.25, abs=0.0015)
    assert read_audio(target)[1] == pytest.approx(0.5, abs=0.032)
    # Matroska's duration includes the codec delay, which is under two packets of 32 ms.
    with av.open(target) as container:
        assert 0.5 <= container.duration / av.time_base < 0.5 + 3 * 0.032


@pytest.mark.parametrize(
    ("suffix", "lossless", "expected_codec"),
    [(".mp4", False, "aac"), (".mp4", True, "flac"), (".mov", False, "pcm_s16le")],
)
def test_pcm_without_a_channel_layout_is_kept(
    convert_video, tmp_path, suffix, lossless, expected_codec
):
    source = write_clip(tmp_path / "in.avi", pan(5), codec="mpeg4", audio="pcm_s16le")
    target = convert_video(source, suffix, lossless=lossless)
    with av.open(target) as container:
        assert container.streams.audio[0].codec_context.name == expected_codec
    assert beep_time(target) == pytest.approx(BEEP_AT, abs=0.0015)


@pytest.mark.parametrize(("codec", "suffix"), [("ac3", ".webm"), ("aac", ".mp4")])
def test_audio_is_preserved_across_a_change_of_layout_and_rate(
    convert_video, tmp_path, codec, suffix
):
    first = write_clip(tmp_path / "first.ts", pan(10), audio=codec, layout="stereo", beep_at=9)
    second = write_clip(tmp_path / "second.ts", pan(10), audio=codec, sample_rate=32_000)
    target = convert_video(concatenate_files([first, second], tmp_path / "in.ts"), suffix)
    assert read_audio(target)[1] == pytest.approx(2, abs=0.15)
    assert beep_time(target) - times(target)[20] == pytest.approx(BEEP_AT, abs=0.01)


def test_four_channels_are_converted_to_opus(convert_video, tmp_path):
    source = write_clip(tmp_path / "in.mov", pan(5), audio="pcm_s16le", layout="4.0")
    assert read_audio(convert_video(source, ".webm"))[1] == pytest.approx(0.5, abs=0.01)


def test_slowed_audio_keeps_its_gap(convert_video, tmp_path):
    def keep_packet(packet, _):
        return packet.stream.type == "video" or not 0.2 < packet.pts * packet.time_base < 0.7

    intact = write_clip(tmp_path / "intact.mkv", pan(10), audio="flac", beep_at=0.85)
    target = convert_video(remux(intact, tmp_path / "in.mkv", keep_packet), slow=2)
    assert beep_time(target) == pytest.approx(1.7, abs=0.06)


def test_slowed_range_is_covered_by_audio(convert_video, tmp_path):
    source = write_clip(tmp_path / "in.mp4", pan(8), audio="aac")
    frames, seconds = read_audio(convert_video(source, slow=16, start=0.5, end=0.6))
    assert (frames[0].time, seconds) == pytest.approx((0, 1.6), abs=0.025)
    assert np.abs(frames[len(frames) * 3 // 4].to_ndarray()).max() > 0.4


@pytest.mark.parametrize("default_index", [0, 1])
def test_unflagged_cover_art_is_not_the_video(convert_video, tmp_path, default_index):
    with av.open(source := tmp_path / "in.mkv", "w") as output:
        cover = output.add_stream("mjpeg", 10, width=16, height=16, pix_fmt="yuvj420p")
        video = output.add_stream("ffv1", 10, width=48, height=32)
        output.streams[default_index].disposition = Disposition.default
        for stream, images in ((cover, pan(1, (16, 16))), (video, pan(3))):
            for frame in [*map(av.VideoFrame.from_ndarray, images), None]:
                output.mux(stream.encode(frame))
    target = convert_video(source, ".mkv")
    assert [frame.width for frame in read_frames(target)] == [48] * 6
    with av.open(source) as before, av.open(target) as after:
        assert bytes(next(after.demux(video=1))) == bytes(next(before.demux(video=0)))


@pytest.mark.parametrize(
    ("timecode", "source_rate", "output_rate", "start", "expected"),
    [
        ("01:00:00:12", 25, 50, 0, "01:00:00:24"),
        ("01:00:59:12", 24, 60, 2, "01:01:01:30"),
        ("00:01:00;02", NTSC, 2 * NTSC, 0, "00:01:00;04"),
        ("00:00:59;29", NTSC, 2 * NTSC, 1 / NTSC, "00:01:00;04"),
        ("00:09:59;29", NTSC, NTSC, 1 / NTSC, "00:10:00;00"),
        ("10:11:12;15", NTSC, 50, 0, "10:11:12:25"),
        ("unknown", 25, 50, 0, "unknown"),
    ],
)
def test_timecode_conversion(timecode, source_rate, output_rate, start, expected):
    assert convert_timecode(timecode, source_rate, output_rate, start) == expected


@pytest.mark.parametrize(("factor", "expected"), [(2, "01:00:01:14"), (16, "01:00:01:112")])
def test_output_timecode_counts_output_frames(convert_video, tmp_path, factor, expected):
    def set_timecode(video):
        video.metadata["timecode"] = "01:00:00:07"

    source = write_clip(tmp_path / "in.mov", pan(12), configure=set_timecode)
    with av.open(convert_video(source, ".mov", factor=factor, start=1)) as container:
        assert container.streams.video[0].metadata["timecode"] == expected
