"""Remuxing of audio, subtitles, chapters, attachments and tags."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.stream import Disposition

from tests.media import pan, read_frames

pytestmark = pytest.mark.usefixtures("quick_compilation")
COVER = cv2.imencode(".png", np.zeros((100, 100, 3), np.uint8))[1].tobytes()
MILLISECOND = Fraction(1, 1000)


@pytest.fixture
def full_clip(tmp_path):
    """One second, with two audio tracks, subtitles, chapters, a font, cover art and tags."""
    (tmp_path / "cues.srt").write_text("1\n00:00:00,200 --> 00:00:00,700\nGrüße\n", "utf-8")
    with av.open(tmp_path / "in.mkv", "w") as output, av.open(tmp_path / "cues.srt") as cues:
        output.metadata.update(title="Über", mood="calm")
        video = output.add_stream("libx264", 10, width=48, height=32)
        video.metadata["language"] = "fin"
        audio_streams = [
            output.add_stream(codec, 48_000, layout="mono") for codec in ("aac", "flac")
        ]
        subtitles = output.add_stream_from_template(cues.streams[0])
        for stream, language in zip(
            [*audio_streams, subtitles], ("eng", "fra", "spa"), strict=True
        ):
            stream.metadata["language"] = language
        output.add_attachment("font.ttf", "font/ttf", b"glyphs")
        output.add_attachment("cover.png", "image/png", COVER)
        output.set_chapters(
            [
                {
                    "id": n,
                    "start": 500 * n - 500,
                    "end": 500 * n,
                    "time_base": MILLISECOND,
                    "metadata": {"title": f"Part {n}"},
                }
                for n in (1, 2)
            ]
        )
        for image in pan(10):
            output.mux(video.encode(av.VideoFrame.from_ndarray(image)))
        for audio_stream in audio_streams:
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.int16), "s16", "mono")
            frame.rate, frame.time_base, frame.pts = 48_000, Fraction(1, 48_000), 0
            output.mux(audio_stream.encode(frame) + audio_stream.encode(None))
        cue = next(cues.demux())
        cue.stream = subtitles
        output.mux([cue, *video.encode(None)])
    return tmp_path / "in.mkv"


def read_cues(path):
    with av.open(path) as file:
        return [
            (float(packet.pts * packet.time_base), float(packet.duration * packet.time_base), text)
            for packet in file.demux(subtitles=0)
            for line in (packet.decode() if packet.size else [])
            if (text := line.dialogue.decode())
        ]


def read_chapters(path):
    with av.open(path) as file:
        return [
            (float(c["start"] * c["time_base"]), c["metadata"]["title"]) for c in file.chapters()
        ]


def read_covers(path):
    with av.open(path) as file:
        packets = (p for p in file.demux() if p.stream.disposition & Disposition.attached_pic)
        return [bytes(packet) for packet in packets if packet.size]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov", ".webm"])
def test_streams_chapters_and_tags_are_copied_or_converted(
    convert_video, full_clip, suffix, caplog
):
    target = convert_video(full_clip, suffix)
    assert [frame.width for frame in read_frames(target)] == [48] * 20
    assert read_cues(target) == [(pytest.approx(0.2, abs=0.008), 0.5, "Grüße")]
    assert read_chapters(target) == [(0, "Part 1"), (0.5, "Part 2")]
    with av.open(target) as file:
        tags = {key.lower(): value for key, value in file.metadata.items()}
        assert [stream.language for stream in file.streams][:4] == ["fin", "eng", "fra", "spa"]
        fonts = [(stream.name, stream.data) for stream in file.streams.attachments]
    assert tags["title"] == "Über"
    assert tags.get("mood") == "calm" or "only its standard tags" in caplog.text
    assert fonts == [("font.ttf", b"glyphs")] * (suffix == ".mkv")
    assert ("(attachment)" in caplog.text) == (suffix != ".mkv")
    assert read_covers(target) == [COVER] * (suffix in (".mkv", ".mp4"))
    assert ("(cover art)" in caplog.text) == (suffix in (".mov", ".webm"))


def test_subtitles_and_cover_round_trip_through_mp4(convert_video, full_clip):
    target = convert_video(convert_video(full_clip), ".mkv")
    start_time = read_frames(target)[0].time
    assert read_cues(target) == [(pytest.approx(start_time + 0.2, abs=0.001), 0.5, "Grüße")]
    assert read_covers(target) == [COVER]


def test_cues_and_chapters_are_retimed_by_start_and_slow(convert_video, full_clip):
    target = convert_video(full_clip, ".mkv", start=0.4, slow=2)
    assert read_cues(target) == [(0, 0.6, "Grüße")]
    assert read_chapters(target) == [(0, "Part 1"), (0.2, "Part 2")]


def test_vorbis_is_converted_for_mp4(convert_video, tmp_path):
    with av.open(source := tmp_path / "in.mkv", "w") as output:
        video = output.add_stream("ffv1", 10, width=16, height=16)
        audio_stream = output.add_stream(
            "vorbis", 48_000, {"strict": "experimental"}, layout="stereo"
        )
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 4800), np.float32), "fltp", "stereo")
        silence.rate = 48_000
        output.mux(video.encode(av.VideoFrame.from_ndarray(pan(1, (16, 16))[0])) + video.encode())
        output.mux(audio_stream.encode(silence) + audio_stream.encode())
    with av.open(convert_video(source, ".mp4")) as result:
        assert result.streams.audio[0].codec_context.name == "aac"
