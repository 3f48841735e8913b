"""Small media files for tests, written and read without the package's own video code."""

import itertools
from fractions import Fraction

import av
import numpy as np
from scipy import ndimage

SPEED = 4
BEEP_AT = 0.25


def texture(height, width, seed=0):
    noise = np.random.default_rng(seed).normal(size=(height, width, 3))
    smooth = ndimage.gaussian_filter(noise + 2 * noise[..., :1], (2, 2, 0))
    return (128 + 35 * smooth / smooth.std()).clip(20, 235).astype(np.uint8)


def pan(count, size=(32, 48), speed=SPEED):
    wide = texture(size[0], size[1] + speed * count)
    return [wide[:, speed * i : speed * i + size[1]].copy() for i in range(count)]


def write_clip(
    path, images, *, rate=10, times=None, codec="libx264", pix_fmt="yuv420p", audio=None,
    configure=None, options=None, beep_at=BEEP_AT, sample_rate=48_000, layout="mono",
):  # fmt: skip
    """`times` are in seconds. An `audio` codec adds silence, then a tone from `beep_at`."""
    times = times or [Fraction(index) / rate for index in range(len(images))]
    with av.open(f"file:{path}", "w", options=options or {}) as output:
        video = output.add_stream(codec, rate, {"crf": "5"} if codec == "libx264" else {})
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        video.codec_context.pix_fmt = pix_fmt
        time_base = 1 / Fraction(rate)
        if configure:
            configure(video)
        audio_stream = output.add_stream(audio, sample_rate, layout=layout) if audio else None
        for time, image in zip(times, images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgba" if image.shape[2] == 4 else "rgb24")
            frame.time_base, frame.pts = time_base, int(time / time_base)
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        if audio_stream:
            seconds = np.arange(int(sample_rate * (times[-1] + time_base))) / sample_rate
            samples = (seconds >= beep_at) * 0.8 * np.cos(2000 * np.pi * (seconds - beep_at))
            for start in range(0, len(samples), 4096):
                part = samples[None, start : start + 4096].astype(np.float32)
                frame = av.AudioFrame.from_ndarray(part, "flt", "mono")
                frame.rate, frame.pts = sample_rate, start
                frame.time_base = Fraction(1, sample_rate)
                output.mux(audio_stream.encode(frame))
            output.mux(audio_stream.encode(None))
    return path


def remux(source, target, edit):
    """`edit` gets each packet and its index in its stream, and returns False to drop it."""
    with av.open(source) as reader, av.open(target, "w") as writer:
        streams = [writer.add_stream_from_template(s, opaque=True) for s in reader.streams]
        counters = [itertools.count() for _ in streams]
        for packet in reader.demux():
            if packet.size and edit(packet, next(counters[packet.stream_index])) is not False:
                packet.stream = streams[packet.stream_index]
                writer.mux(packet)
    return target


def read_frames(path):
    with av.open(f"file:{path}") as file:
        return list(file.decode(video=0))


def times(path):
    return [frame.pts * frame.time_base for frame in read_frames(path)]


def plane_bytes(frame):
    width = 1 if frame.format.components[0].bits == 8 else 2
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : width * plane.width].tobytes()
        for plane in frame.planes
    ]


def read_audio(path):
    """The decoded audio frames, and their total duration in seconds."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(audio=0))
    return frames, sum(frame.samples / frame.rate for frame in frames)


def beep_time(path):
    """When the tone starts, by the file's own clock."""
    with av.open(f"file:{path}") as file:
        for frame in file.decode(audio=0):
            samples = frame.to_ndarray()[0]
            peak = np.iinfo(samples.dtype).max if samples.dtype.kind == "i" else 1
            loud = np.flatnonzero(np.abs(samples / peak) > 0.4)
            if loud.size:
                return frame.time + loud[0] / frame.rate
    raise AssertionError("the tone is missing")
