"""Audio that cannot be copied: transcoded, and stretched for slow motion."""

import math
from fractions import Fraction

import av
import numpy as np
from av.audio import AudioFrame, AudioStream
from av.audio.resampler import AudioResampler
from av.container import OutputContainer
from av.filter import Graph
from av.packet import Packet
from jaxtyping import Float32

from rrpn_jax.video.filters import run_graph
from rrpn_jax.video.temporal.timing import Retiming

Samples = Float32[np.ndarray, "channels samples"]

# Opus and AAC both support this rate.
_FALLBACK_SAMPLE_RATE = 48_000
_MAX_CHANNELS = 8
# A larger difference between timestamps and the sample count is padded or trimmed.
_MAX_DRIFT_SECONDS = 0.03


class AudioConverter:
    """Encodes one continuous signal, in the sample rate and layout that `source` declares."""

    def __init__(
        self, output: OutputContainer, encoder: str, source: AudioStream, retiming: Retiming
    ) -> None:
        rates = av.Codec(encoder, "w").audio_rates
        rate = source.codec_context.sample_rate or _FALLBACK_SAMPLE_RATE
        if rates and rate not in rates:
            rate = _FALLBACK_SAMPLE_RATE
        channel_count = min(source.codec_context.layout.nb_channels or 2, _MAX_CHANNELS)
        if encoder == "libopus" and channel_count in (3, 4):
            channel_count = 6  # Opus has no 2.1 or 4.0 layout, and 5.1 includes their channels.
        # FFmpeg parses "6c" as the default six-channel layout, which every encoder accepts.
        stream = output.add_stream(encoder, rate, layout=f"{channel_count}c")
        assert isinstance(stream, AudioStream)
        stream.codec_context.bit_rate = 96_000 * channel_count
        if encoder == "flac":
            stream.codec_context.format = "s32"
        self.stream, self._output, self._source, self._retiming = stream, output, source, retiming
        self._rate, self._layout = rate, stream.codec_context.layout
        # In samples. It is 0 after a change of format, where the signal is discontinuous anyway.
        self._max_drift = 0
        self.is_damaged = False
        self._resampler: AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._tempo_graph = self._create_tempo_graph() if retiming.slow > 1 else None
        # Sample indices: the input range to keep, and the next input and output samples.
        self._start = round(retiming.start * rate)
        self._end = None if retiming.end is None else round(retiming.end * rate)
        self._input_index: int | None = None
        self._output_index, self._pending = 0, self._make_silence(0)

    def write(self, packet: Packet | None) -> None:
        try:
            frames = self._source.decode(packet)
        except av.FFmpegError:
            frames, self.is_damaged = [], True
        for frame in frames:
            input_format = frame.format.name, frame.layout.name, frame.rate
            if self._resampler is None or input_format != self._input_format:
                self._resample_frame(None)
                self._resampler = AudioResampler("fltp", self._layout, self._rate)
                self._input_format, self._max_drift = input_format, 0
            if frame.pts is not None:
                time_base = frame.time_base or self._source.time_base or Fraction(0)
                frame.pts = round(frame.pts * time_base * frame.rate)
            frame.time_base = Fraction(1, frame.rate)
            self._resample_frame(frame)

    def finish(self) -> None:
        self.write(None)
        self._resample_frame(None)
        if self._tempo_graph and self._input_index is not None:
            # `atempo` buffers the end of its input, so flush it with silence.
            while self._output_index < self._to_output_index(self._input_index):
                self._stretch_and_encode(self._make_silence(1024))
        self._output.mux(self.stream.encode(None))

    def _resample_frame(self, frame: AudioFrame | None) -> None:
        for resampled in self._resampler.resample(frame) if self._resampler else ():
            index = self._input_index or 0
            if resampled.pts is not None:
                index = round(resampled.pts * (resampled.time_base or 0) * self._rate)
            self._append_samples(resampled.to_ndarray().astype(np.float32), index)

    def _append_samples(self, samples: Samples, index: int) -> None:
        """Appends samples that start at input `index`. Fills a preceding gap with silence."""
        if self._input_index is None:
            if index + samples.shape[1] <= self._start or index >= (self._end or math.inf):
                return
            self._input_index = max(index, self._start)
            self._output_index = self._to_output_index(self._input_index)
        elif abs(index - self._input_index) <= self._max_drift:
            index = self._input_index
        self._max_drift = round(_MAX_DRIFT_SECONDS * self._rate)
        end = index + samples.shape[1]
        end = end if self._end is None else min(end, self._end)
        while self._input_index < end:
            if self._input_index < index:
                block = self._make_silence(min(min(index, end) - self._input_index, 4096))
            else:
                block = samples[:, self._input_index - index : end - index]
            self._input_index += block.shape[1]
            self._stretch_and_encode(block)

    def _stretch_and_encode(self, samples: Samples) -> None:
        frame = self._make_frame(samples)
        for stretched in run_graph(self._tempo_graph, frame) if self._tempo_graph else [frame]:
            self._pending = np.concatenate([self._pending, stretched.to_ndarray()], axis=1)
        # Limit the output, so that its length is exactly `slow` times the input's.
        count = self._to_output_index(self._input_index or 0) - self._output_index
        ready, self._pending = self._pending[:, :count], self._pending[:, count:]
        if ready.size:
            frame = self._make_frame(ready)
            frame.pts = self._output_index
            self._output_index += frame.samples
            self._output.mux(self.stream.encode(frame))

    def _to_output_index(self, input_index: int) -> int:
        return round((input_index - self._start) * self._retiming.slow)

    def _make_frame(self, samples: Samples) -> AudioFrame:
        frame = AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout.name)
        frame.rate, frame.time_base = self._rate, Fraction(1, self._rate)
        return frame

    def _make_silence(self, sample_count: int) -> Samples:
        return np.zeros((self._layout.nb_channels, sample_count), np.float32)

    def _create_tempo_graph(self) -> Graph:
        """Preserves the pitch. Each `atempo` stage has a minimum tempo of 0.5."""
        slow, graph = self._retiming.slow, Graph()
        stage_count = math.ceil(math.log2(slow))
        source = graph.add_abuffer(
            sample_rate=self._rate, format="fltp", layout=self._layout.name,
            time_base=Fraction(1, self._rate),
        )  # fmt: skip
        tempo = max(slow ** (-1 / stage_count), 0.5)
        tempos = [graph.add("atempo", str(tempo)) for _ in range(stage_count)]
        sink = graph.add("aformat", "sample_fmts=fltp"), graph.add("abuffersink")
        graph.link_nodes(source, *tempos, *sink).configure()
        return graph
